"""Small integers multiply and add exactly, so every result here has one right value."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright
from tilewright.kernels import catalog
from tilewright.kernels.space import ConfigSpace
from tilewright.runners.runtime import binding
from tilewright.runners.runtime.arrays import library_of

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_SERVER", raising=False)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def integers(torch, *shape, offset=0):
    count = offset + torch.Size(shape).numel()
    return torch.randint(-1, 2, (count,), device="cuda").half()[offset:].view(shape)


def calls(bind, arrays, *options):
    """Configs of every family, with each kind of scratch memory and of arguments."""
    from tilewright.runners.runtime.cuda import CudaRuntime

    runtime, library, first = CudaRuntime(0), library_of(next(iter(arrays.values()))), next(iter(arrays.values()))
    bound = bind({name: library.layout(array) for name, array in arrays.items()}, *options)
    problem, device, kinds = bound.problem, runtime.local.device, {}
    for family in catalog.fitting(problem, device):
        space = ConfigSpace(family.params(problem, device), lambda config, f=family: f.legal(problem, config, device))
        configs = space.sample(3000)
        for config in random.Random(0).sample(configs, min(100, len(configs))):
            plan = family.launches(problem, config, device)
            kinds[family.name, *(each.counter for each in plan.scratch), plan.zeroed, bool(plan.host_sum)] = (
                family,
                config,
            )
    builds = [family.build(problem, config, device) for family, config in kinds.values()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(runtime.binary, builds))
    for build, (family, config) in zip(builds, kinds.values(), strict=True):
        yield runtime.bind(build, family.launches(problem, config, device), bound, library, first)


def exercise(torch, call, make, expected, tolerance=0.0):
    """New addresses each time, aligned or not, on streams that overlap, and in a graph."""
    inputs, streams, outputs = [make(offset) for offset in (0, 8, 1, 0)], [torch.cuda.Stream() for _ in range(2)], []
    torch.cuda.synchronize()
    for turn in range(24):
        with torch.cuda.stream(streams[turn % 2]):
            outputs.append((call(inputs[turn // 2 % 4]), inputs[turn // 2 % 4]))
    graph, captured = torch.cuda.CUDAGraph(), make(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[0]):
        graph.capture_begin()
        outputs.append((call(captured), inputs[0]))
        graph.capture_end()
    for old, new in zip(captured, inputs[0], strict=True):
        old.copy_(new)
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    for out, given in outputs:
        torch.testing.assert_close(out.double(), expected(*(each.double() for each in given)), rtol=0, atol=tolerance)


def test_gemm_configs(torch):
    def make(offset):
        return integers(torch, 16, 2048, offset=offset), integers(torch, 256, 2048, offset=offset).T

    for call in calls(binding.gemm, dict(zip("ab", make(0), strict=True)), None):
        exercise(torch, call, make, torch.matmul)


def test_dot_configs(torch):
    def make(offset):
        return integers(torch, 2**20 + 3, offset=offset), integers(torch, 2**20 + 3)

    for call in calls(binding.dot, dict(zip("xy", make(0), strict=True))):
        exercise(torch, call, make, torch.dot)


@pytest.mark.parametrize("q_len", [1, 300])
def test_attention_configs(torch, q_len):
    def make(offset):
        return [integers(torch, 2, length, 4, 64, offset=offset).transpose(1, 2) for length in (q_len, 1500, 1500)]

    for call in calls(binding.attention, dict(zip("qkv", make(0), strict=True)), False, 0.0, 0.0):
        exercise(torch, call, make, torch.nn.functional.scaled_dot_product_attention, 2e-3)


def test_the_public_functions_on_both_libraries_and_another_thread(torch):
    import cupy

    x, weight = integers(torch, 2, 33, 256), integers(torch, 128, 256)
    assert torch.equal(tilewright.gemm(x, weight.T), x @ weight.T)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(tilewright.gemm, x, weight.T).result(), x @ weight.T)
    with cupy.cuda.Stream():
        a, b = cupy.asarray(x), cupy.asarray(weight)
        assert (tilewright.gemm(a, b.T).get() == (x @ weight.T).cpu().numpy()).all()
        assert float(tilewright.dot(b[0], b[1][::-1])) == float(weight[0] @ weight[1].flip(0))
    with pytest.raises(tilewright.InvalidInput, match="one library"):
        tilewright.gemm(x, b.T)
