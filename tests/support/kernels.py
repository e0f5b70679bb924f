"""For the tests of kernel families: devices on paper, NVRTC without a GPU, and the product's own checks."""

import atexit
import random
from functools import cache
from unittest import mock

import pytest

from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.space import ConfigSpace
from tilewright.runners.backends.discovery import choose
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault
from tilewright.runners.tuning.worker_client import WorkerClient
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.probes import Prober


def _nvidia(model, capability, units, shared_bytes, cache_mib, memory_gib):
    return Device(
        name="paper/cuda:0",
        model=model,
        backend="cuda",
        kind="gpu",
        capability=capability,
        compute_units=units,
        max_group_size=1024,
        shared_bytes=shared_bytes,
        cache_bytes=cache_mib * 2**20,
        memory_bytes=memory_gib * 2**30,
        sub_group_sizes=(32,),
        features=("fp16", "fp64"),
    )


H100 = _nvidia("NVIDIA H100 80GB HBM3", 90, 132, 232_448, 50, 79)
A100 = _nvidia("NVIDIA A100-SXM4-80GB", 80, 108, 166_912, 40, 79)
ADA = _nvidia("NVIDIA GeForce RTX 4090", 89, 128, 101_376, 72, 23)
T4 = _nvidia("Tesla T4", 75, 40, 65_536, 4, 15)
V100 = _nvidia("Tesla V100-SXM2-32GB", 70, 80, 98_304, 6, 31)


@cache
def _found(backend):
    try:
        return choose(backend)
    except InvalidInput:
        return None


def local_device(backend):
    """The local `cuda` or `sycl` device; skips the test where there is none."""
    return _found(backend) or pytest.skip(f"no {backend} device")


@cache
def shared_worker(backend):
    """One worker for all the tests of a process."""
    worker = WorkerClient(local_device(backend))
    atexit.register(worker.close)
    return worker


def compile_cuda(family, problem, config, device):
    """Gives `.cubin`, and `.log` with ptxas's report."""
    compiler = pytest.importorskip("tilewright.runners.compile.nvrtc", reason="NVRTC is not installed")
    return compiler.Compiler(device.capability).compile(family.build(problem, config, device))


def sample_configs(family, problem, device, count, seed=0):
    """The safe config, then a seeded spread of the legal ones."""
    space = ConfigSpace(family.params(problem, device), lambda config: family.legal(problem, config, device))
    safe = family.safe(problem, device)
    others = [config for config in space.sample(50_000) if config != safe]
    random.Random(seed).shuffle(others)
    return ([safe, *others] if safe else others)[:count]


def assert_correct(family, problem, configs, full=True, kernel_timeout_s=None):
    """The cheap checks and a timed run of each config; with `full`, all that a winner gets."""
    backend = "cuda" if family.language == "cuda" else "sycl"
    worker = shared_worker(backend)
    worker.begin(JobSetup(problem, cold=False, kernel_timeout_s=kernel_timeout_s or (3 if backend == "cuda" else None)))
    candidates = [Candidate(family, config) for config in configs]
    assert candidates, "no config to check"
    for candidate in candidates:
        worker.compile(candidate)
    failures = []
    for candidate in candidates:
        try:
            worker.screen(candidate)
            worker.sample_us(candidate)
            if full:
                worker.verify(candidate)
            worker.unload(candidate)
        except Fault as fault:
            failures.append(f"{candidate.key}: {fault}")
    worker.end()
    assert not failures, f"{len(failures)} of {len(candidates)} configs failed on {problem}:\n" + "\n".join(failures)


def assert_right_at_its_size(family, problem, config):
    """Every kind of input, but no other sizes."""
    worker = shared_worker("cuda" if family.language == "cuda" else "sycl")
    worker.begin(JobSetup(problem, cold=False, kernel_timeout_s=3 if family.language == "cuda" else None))
    with mock.patch.object(Prober, "probes", return_value=[]):
        worker.verify(Candidate(family, config))
    worker.end()
