import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tilewright
from tests.service.harness import serving

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("error:tilewright.autotune")

N = 1000


def configs(*faults, blocks=(512, 1024)):
    good = [triton.Config({"BLOCK": block, "FAULT": 0}) for block in blocks]
    return [*good, *(triton.Config({"BLOCK": 1024, "FAULT": fault}) for fault in faults)]


def double(kernel, device, n=N, y=None):
    x = torch.linspace(1, 2, n, device=device)
    y = torch.zeros_like(x) if y is None else y
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
    assert torch.equal(x, torch.linspace(1, 2, n, device=device))
    assert torch.equal(y, 2 * x)


def tuned_here(kernel):
    return hasattr(kernel, "configs_timings")


def test_faulty_configs_are_named_and_left_out_and_the_tensors_are_unharmed(kernels, device, home):
    k = kernels
    listed = configs(k.WRONG, k.STRAY_READ, k.STRAY_WRITE, k.CRASH, k.HANG, k.SCRIBBLE, k.REFUSED)
    kernel = tilewright.autotune(listed[2:3] + listed, ["n"], kernel_timeout_s=3)(k.double)
    with pytest.warns(UserWarning, match="6 of 9 configs were left out. With no reference=") as caught:
        double(kernel, device)
    assert caught[0].filename == __file__
    told = dict(
        line.split("FAULT: ")[1].split(",", 1) for line in str(caught[0].message).splitlines() if "FAULT" in line
    )
    assert "disagrees with the majority. In y, 1,000 of 1,000" in told[str(k.WRONG)]
    assert "reads out of bounds" in told[str(k.STRAY_READ)]
    assert "writes 4 bytes of y past its end" in told[str(k.STRAY_WRITE)]
    assert "crashed" in told[str(k.CRASH)]
    assert "timeout" in told[str(k.HANG)]
    assert "In x," in told[str(k.SCRIBBLE)]
    assert kernel.best_config in listed[:2]

    with serving(f"sqlite:///{home / 'tilewright.db'}") as service:
        (job,) = service.api.jobs().items
        assert (str(job.problem), job.state, job.trials["ok"], job.trials["wrong"]) == (
            "double n=1000 (fp32)",
            "done",
            2,
            4,
        )
        assert "weaker than a reference" in job.best.checks[0]
        trial = service.api.trials(job.id, status="wrong").items[0]
        for page in ("/", "/jobs", f"/jobs/{job.id}", f"/jobs/{job.id}/trials/{trial.id}", "/api/v1/jobs/1/t4.json"):
            reply = service.http.get(page)
            assert reply.status_code == 200
            assert page == "/" or "double" in reply.text


def test_a_reference_overrules_the_majority(kernels, device):
    wrong = [triton.Config({"BLOCK": block, "FAULT": kernels.WRONG}) for block in (512, 1024)]
    kernel = tilewright.autotune([*wrong, *configs(blocks=[256])], ["n"], reference=lambda x: 2 * x)(kernels.double)
    with pytest.warns(UserWarning, match="2 of 3 configs were left out"):
        double(kernel, device)


def test_a_config_that_writes_nothing_loses_though_the_output_was_right_already(kernels, device):
    kernel = tilewright.autotune(configs(kernels.IDLE, blocks=[1024]), ["n"])(kernels.double)
    with pytest.warns(UserWarning, match="FAULT: 6.*some NaN"):
        double(kernel, device, y=2 * torch.linspace(1, 2, N, device=device))


@pytest.mark.parametrize(
    ("reference", "told"),
    [
        (lambda x: 3 * x, "no config was correct(.|\n)*disagrees with the reference"),
        (lambda z: z, "the reference takes 'z', but the call has only"),
        (lambda x: x[:5], r"shape \[5\], and the kernel writes y \[1000\]"),
    ],
)
def test_a_call_fails_clearly_if_nothing_meets_the_reference(kernels, device, reference, told):
    with pytest.raises(tilewright.InvalidInput, match=told):
        double(tilewright.autotune(configs(blocks=[1024]), ["n"], reference=reference)(kernels.double), device)


@pytest.mark.parametrize("how", ["reset_to_zero", "pre_hook"])
def test_atomics_with_heuristics_and_pruning(kernels, device, how):
    hook = (lambda args: args["out"].zero_()) if how == "pre_hook" else None
    listed = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in (256, 512, 1024, 4096)]
    prune = {"early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] <= named["n"]]}
    even = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    options = {"reset_to_zero": ["out"]} if how == "reset_to_zero" else {}
    kernel = tilewright.autotune(listed, ["n"], prune, reference=lambda x: x.sum(), **options)(even(kernels.total))
    x = torch.arange(1536.0, device=device)  # whose sum is exact in any order
    out = torch.full((1,), 7.0, device=device)
    for _ in range(3):
        kernel[lambda meta: (triton.cdiv(1536, meta["BLOCK"]),)](x, out, 1536)
        torch.testing.assert_close(out[0], x.sum())
        out.fill_(0 if options else 7)
    assert set(kernel.configs_timings) == set(listed[:3])


def test_an_unaligned_view_is_updated_in_place_exactly_once(kernels, device):
    whole = torch.zeros(20, 16, device=device, dtype=torch.float16)
    listed = [triton.Config({"ROWS": rows}) for rows in (16, 32)]
    kernel = tilewright.autotune(listed, [], reference=lambda x, step: x.add_(step))(kernels.increment)
    for calls in (1, 2, 3):
        kernel[lambda meta: (triton.cdiv(19, meta["ROWS"]),)](whole[1:, 3:11], (19, 16), step=1)
        assert whole.sum() == whole[1:, 3:11].sum() == calls * 19 * 8


def test_a_hook_sets_the_blocks_of_tensor_descriptors(kernels, device):
    from triton.tools.tensor_descriptor import TensorDescriptor

    def set_blocks(args):
        args["source"].block_shape = args["target"].block_shape = [args["ROWS"], 64]

    listed = [triton.Config({"ROWS": rows}, pre_hook=set_blocks) for rows in (32, 64)]
    kernel = tilewright.autotune(listed, [], reference=lambda source: source.base + 1)(kernels.copy_tiles)
    for _ in range(3):
        x = torch.randn(100, 64, device=device, dtype=torch.float16)
        y = torch.zeros_like(x)
        descriptors = (TensorDescriptor.from_tensor(each, [1, 64]) for each in (x, y))
        kernel[lambda meta: (triton.cdiv(100, meta["ROWS"]),)](*descriptors)
        assert torch.equal(y, x + 1)
    assert all(times[0] < math.inf for times in kernel.configs_timings.values())


def test_a_long_list_is_searched_and_later_programs_tune_nothing(kernels, device, monkeypatch):
    listed = [triton.Config({"BLOCK": 512 << b, "FAULT": 0}, 1 << w) for b in range(3) for w in range(3)]

    def program(n, **options):
        kernel = tilewright.autotune(listed, ["n"], trials=3, **options)(kernels.double)
        double(kernel, device, n)
        return kernel

    first, second = program(N), program(N)
    assert len(first.configs_timings) == 3
    assert (second.best_config, tuned_here(second)) == (first.best_config, False)

    monkeypatch.setenv("TILEWRIGHT_AUTOTUNE", "0")
    assert program(N).best_config == first.best_config
    with pytest.warns(UserWarning, match="the nearest stored config") as caught:
        nearby = program(N + 1)
        double(nearby, device, N + 2)
    assert (len(caught), nearby.best_config, tuned_here(nearby)) == (1, first.best_config, False)
    half = torch.ones(N, device=device, dtype=torch.float16)
    with pytest.warns(UserWarning, match="the first config"):
        other_type = tilewright.autotune(listed, ["n"], trials=3)(kernels.double)
        other_type[(2,)](half, torch.empty_like(half), N)
    assert other_type.best_config == listed[0]


def test_ranks_that_start_together_tune_once_through_the_service(kernels, device, home, monkeypatch):
    from tilewright.runners.triton_autotune import capture

    ranks = [tilewright.autotune(configs(), ["n"])(kernels.double) for _ in range(8)]
    start, interpreter = threading.Barrier(8), capture._PARSING  # the interpreter parses too
    run = kernels.double.run

    def one_at_a_time(*args, **kwargs):  # the interpreter is not safe for threads
        with interpreter:
            return run(*args, **kwargs)

    monkeypatch.setattr(kernels.double, "run", one_at_a_time)
    with serving(f"sqlite:///{home / 'service.db'}") as service, ThreadPoolExecutor(8) as pool:
        monkeypatch.setenv("TILEWRIGHT_SERVER", service.url)
        list(pool.map(lambda kernel: (start.wait(), double(kernel, device)), ranks))
        assert len(service.api.jobs().items) == sum(map(tuned_here, ranks)) == 1
    assert len({kernel.best_config for kernel in ranks}) == 1
    assert not (home / "tilewright.db").exists()

    with pytest.warns(UserWarning, match="cannot reach the service.*still runs") as caught:
        double(ranks[0], device, N + 1)
    assert len(caught) == 1


def test_eight_processes_with_no_service_and_no_database_yet_tune_once(device, home):
    command = [sys.executable, "-m", "tests.sdk.autotune.ranks"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=200)
    tuned, configs = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert (sorted(tuned), len(set(configs))) == (["False"] * 7 + ["True"], 1), done.stderr


def test_the_kernel_runs_though_the_home_folder_cannot_be_made(kernels, device, home, monkeypatch):
    (home / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_HOME", str(home / "file" / "home"))
    with pytest.warns(UserWarning, match="cannot open the database.*is not stored"):
        double(tilewright.autotune(configs(), ["n"])(kernels.double), device)


def test_a_custom_op_keeps_the_call_in_a_full_graph(kernels, device):
    kernel = tilewright.autotune(configs(), ["n"])(kernels.double)

    @torch.library.custom_op(f"test::double_{device}", mutates_args=["y"])
    def double_into(x: torch.Tensor, y: torch.Tensor) -> None:
        kernel[lambda meta: (triton.cdiv(N, meta["BLOCK"]),)](x, y, N)

    @torch.compile(fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    def program(x):
        double_into(x + 1, y := torch.empty_like(x))
        return y - 1

    x = torch.arange(float(N), device=device)
    assert torch.equal(program(x), 2 * x + 1) and tuned_here(kernel)


def test_a_call_inside_torch_compile_is_tuned_by_us(kernels, device):
    kernel = tilewright.autotune(configs(), ["n"])(kernels.double)

    @torch.compile(backend="eager" if device == "cpu" else "inductor")
    def program(x):
        y = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(N, meta["BLOCK"]),)](x + 1, y, N)
        return y - 1

    x = torch.arange(float(N), device=device)
    for _ in range(2):
        assert torch.equal(program(x), 2 * x + 1)
    assert tuned_here(kernel)


@pytest.mark.gpu
def test_a_graph_capture_tunes_nothing_and_a_later_call_does(kernels, device):
    if device == "cpu":
        pytest.skip("the interpreter has no graphs")
    kernel = tilewright.autotune(configs(), ["n"])(kernels.double)
    x, y, graph = torch.ones(N, device=device), torch.zeros(N, device=device), torch.cuda.CUDAGraph()
    with pytest.warns(UserWarning, match="being captured.*first config"), torch.cuda.graph(graph):
        kernel[lambda meta: (triton.cdiv(N, meta["BLOCK"]),)](x, y, N)
    graph.replay()
    assert torch.equal(y, 2 * x) and not tuned_here(kernel)
    double(kernel, device)
    assert tuned_here(kernel)


@pytest.mark.gpu
def test_clusters_register_limits_and_descriptors_made_on_the_device(kernels, device):
    if device == "cpu":
        pytest.skip("the interpreter ignores these")
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    listed = [
        triton.Config({"ROWS": 64}),
        triton.Config({"ROWS": 64}, maxnreg=64),
        triton.Config({"ROWS": 64}, num_ctas=2),
    ]
    kernel = tilewright.autotune(listed, ["rows"], reference=lambda x: x + 1)(kernels.copy_own_tiles)
    x = torch.randn(1000, 64, device=device, dtype=torch.bfloat16)
    for _ in range(2):
        y = torch.zeros_like(x)
        kernel[lambda meta: (triton.cdiv(1000, meta["ROWS"]),)](x, y, 1000)
        assert torch.equal(y, x + 1)
    assert [times[0] < math.inf for times in kernel.configs_timings.values()] == [True] * 3


@pytest.mark.gpu
def test_a_config_that_does_not_compile_is_named_and_with_no_other_triton_says_why(kernels, device):
    if device == "cpu":
        pytest.skip("the interpreter compiles nothing")
    with pytest.warns(UserWarning, match=r"1 of 2 configs(.|\n)*kernels\.py:\d+(.|\n)*power of 2"):
        double(tilewright.autotune(configs(blocks=[1000, 1024]), ["n"])(kernels.double), device)
    with pytest.raises(triton.CompilationError, match="power of 2"):
        double(tilewright.autotune(configs(blocks=[1000, 1001]), ["n"])(kernels.double), device)
