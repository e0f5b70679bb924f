"""The direct calls under `torch.compile`. It is imported only then, since PyTorch's compiler takes seconds to load."""

import torch

from tilewright._dispatch.torch_operator import call_as_operator

# Dynamo does not look inside, and the stage after it records the operator that is called there.
call_in_graph = torch.compiler.allow_in_graph(call_as_operator)
