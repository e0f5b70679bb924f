"""Runs the `baseline` of a user's operation on the device's own kind of array, to be timed beside the kernel."""

import importlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.kernels.correctness.strided_view import view
from tilewright.kernels.dtypes import Array, size_of
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.kernel_file.operation_table import Function
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.runners.backends.array_operations import ArrayOperations
from tilewright.runners.backends.base import Backend, Baseline
from tilewright.runners.user_operation.functions import UserFunction
from tilewright.runners.user_operation.returned_values import Mismatch, outputs_of

_LOADING_S = 120.0  # it may import PyTorch, or compile on its first call
_WARMING_S = 30.0

_Convert = Callable[[ArrayOperations, Array, Operand], Array]


def user_baseline(backend: Backend, problem: UserProblem, spec: Function, buffers: Mapping[str, Array]) -> Baseline:
    """Prepare the function on copies of the inputs: PyTorch tensors if it names `torch`, else NumPy or CuPy arrays."""
    function, xp = UserFunction(spec, "the baseline", _LOADING_S, check="baseline"), backend.xp
    arguments = _arguments(backend.arrays, problem, buffers, _tensor if _names_torch(function.function) else _array)
    first = function(arguments, f"on {problem}", _LOADING_S)
    outputs = {}
    with suppress(Mismatch):  # it can be timed all the same
        outputs = {name: xp.asarray(each.values) for name, each in outputs_of(problem, first).items()}
    return Baseline(spec.name, backend.python_call(function.bound(arguments)), lambda: outputs)


def warm_up_baseline(backend: Backend, problem: UserProblem, spec: Function, buffers: Mapping[str, Array]) -> None:
    """Call the function once, so that CuPy compiles its kernels. PyTorch is left until there is a winner."""
    function = UserFunction(spec, "the baseline", _WARMING_S, check="baseline")
    if not _names_torch(function.function):
        function(_arguments(backend.arrays, problem, buffers, _array), f"on {problem}", _WARMING_S)


def _arguments(
    arrays: ArrayOperations, problem: UserProblem, buffers: Mapping[str, Array], convert: _Convert
) -> dict[str, Any]:
    copies = {each: arrays.clone(view(arrays.xp, buffers[each.name], each)) for each in problem.inputs()}
    return problem.variables() | {
        each.name: convert(arrays, stored.reshape(problem.shape(each.name)), each) for each, stored in copies.items()
    }


def _names_torch(function: Callable[..., Any]) -> bool:
    """Whether its annotations, or the globals and imports of its code, come from PyTorch."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    used = [function, *(getattr(function, "__globals__", {}).get(name) for name in names)]
    for cell in getattr(function, "__closure__", None) or ():
        used.append(cell.cell_contents)
    homes = [str(getattr(each, field, "")) for each in used for field in ("__name__", "__module__")]
    annotations = str(getattr(function, "__annotations__", ""))
    return "torch" in annotations or any(name.partition(".")[0] == "torch" for name in (*names, *homes))


def _array(arrays: ArrayOperations, stored: Array, operand: Operand) -> Array:
    """NumPy and CuPy have no bf16, so they get f32 copies of it, and of narrower floats."""
    if stored.dtype.kind != "u" or operand.dtype.startswith("u"):
        return stored
    single = arrays.xp.empty(stored.shape, "float32")
    arrays.encode(single, arrays.decode(stored, operand.dtype).reshape(stored.shape), "f32")
    return single


def _tensor(arrays: ArrayOperations, stored: Array, operand: Operand) -> Array:
    torch = sys.modules.get("torch") or importlib.import_module("torch")
    if (xp := arrays.xp) is not np:
        torch.cuda.set_stream(torch.cuda.ExternalStream(xp.cuda.get_current_stream().ptr, stored.device.id))
    kinds = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
    if operand.dtype not in kinds:
        return torch.from_dlpack(stored)
    return torch.from_dlpack(stored.view(f"int{8 * size_of(operand.dtype)}")).view(getattr(torch, kinds[operand.dtype]))
