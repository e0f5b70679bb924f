"""`tilewright.load` and `tilewright.Kernel`, with real workers on the SYCL device."""

from pathlib import Path

import numpy as np
import pytest

import tilewright
from tests.support.kernels import local_device

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = """
__kernel void scaled(__global float* x, __global int* signs, int n) {
  const int i = get_global_id(0);
  if (i < n) signs[i] = x[i] > 0, x[i] *= FACTOR;
}
"""


def scaled(reference, factors=(2, 3), **changes):
    operation = {
        "name": "scaled",
        "sizes": ["n"],
        "inputs": {"x": "f32[n]"},
        "outputs": {"x": "f32[n]", "signs": "i32[n]"},
    }
    launch = {"entry": "scaled", "args": ["x", "signs", "n"], "group": [8], "groups": ["ceil_div(n, 8)"]}
    fields = {"language": "opencl", "source": SOURCE, "params": {"FACTOR": factors}, "where": "n <= 40", **launch}
    return tilewright.Kernel(**fields | changes, operation=operation | {"reference": reference})


def times(factor):
    return lambda x: (factor * x, x > 0)


def test_a_closure_decides_the_winner_and_the_call_updates_in_place():
    local_device("sycl")
    kernel = scaled(times(3))
    job = kernel.tune(n=20, check_only=True, progress=False)
    assert (job.best.config, job.trials["wrong"]) == ({"FACTOR": 3}, 1)
    assert job.to_dataframe().set_index("FACTOR")["status"].to_dict() == {2: "wrong", 3: "ok"}
    assert [len(trace.x) for trace in job.plot().data] == [0, 1]
    with pytest.raises(tilewright.InvalidInput, match="cannot plot by 'zz': choose one of FACTOR, status"):
        job.plot(by="zz")

    x = np.arange(-3, 4, dtype="float32")  # not the tuned size
    updated, signs = kernel(x)
    assert updated is x
    assert (x.tolist(), signs.tolist(), signs.dtype) == (list(range(-9, 12, 3)), [0] * 4 + [1] * 3, "int32")
    with pytest.raises(tilewright.InvalidInput, match="n <= 40"):
        kernel(np.ones(41, "float32"))
    with pytest.raises(tilewright.InvalidInput, match="byte order"):
        kernel(x.astype(x.dtype.newbyteorder()))


def test_a_config_that_is_borrowed_for_a_size_at_which_it_is_wrong_does_not_run(caplog):
    local_device("sycl")
    source = SOURCE.replace("FACTOR", "FACTOR == 1 && n == 77777 ? 2 : 3")
    kernel = scaled(times(3), (1, 3), source=source, where="n <= 40 or n == 77777")
    lent = [{"kernel": kernel.spec.name, "config": {"FACTOR": 1}}]
    assert kernel.tune(n=20, configs=lent, check_only=True, progress=False).best
    assert (kernel(np.ones(77777, "float32"))[0] == 3).all()
    assert "{'FACTOR': 1} did not pass" in caplog.text


def test_a_loaded_kernel_runs_on_tensors_and_infers_its_sizes():
    torch = pytest.importorskip("torch")
    local_device("sycl")
    kernel = tilewright.load(EXAMPLES / "stencil" / "cpu.toml")
    x = torch.randn(7, 12, dtype=torch.bfloat16)
    y = kernel(x, rate=0.0)
    assert torch.equal(y, x[1:-1, 1:-1])
    with pytest.raises(tilewright.InvalidInput, match=r"side of 2, which 'h \+ 2'"):
        kernel(x[:2])
    with pytest.raises(tilewright.InvalidInput, match="needs x"):
        kernel()


def test_a_digest_follows_what_a_function_does_and_not_where_it_stands():
    digests = [scaled(each).spec.digest() for each in (times(2), times(2), times(3))]
    assert digests[0] == digests[1] != digests[2]
    first, again = (scaled(eval(compile("lambda x: x", cell, "eval"))).spec.digest() for cell in ("cell 1", "cell 2"))
    assert first == again


def test_a_function_that_cannot_travel_is_refused():
    table = np.zeros(2**20)
    with pytest.raises(tilewright.InvalidInput, match="over the limit of 3 MiB"):
        scaled(lambda x: x + table)
    stream = (each for each in ())
    with pytest.raises(tilewright.InvalidInput, match="cannot be sent to a worker"):
        scaled(lambda x: next(stream))
