"""Intel's devices on paper: their families run on the local CPU, and compile for the real GPUs with ocloc."""

import shutil
import subprocess

import pytest

from tilewright.kernels.device import Device
from tilewright.kernels.family import Family


def _gpu(target, model, units, shared_kib, sub_group_sizes, features):
    return Device(
        name=f"paper/{target}",
        model=model,
        backend="sycl",
        kind="gpu",
        compute_units=units,
        max_group_size=1024,
        shared_bytes=shared_kib * 1024,
        cache_bytes=16 * 2**20,
        memory_bytes=16 * 2**30,
        sub_group_sizes=sub_group_sizes,
        features=features,
    )


MAX = _gpu("pvc", "Intel(R) Data Center GPU Max 1100", 448, 128, (16, 32), ("fp16", "fp64", "xmx"))
ARC = _gpu("dg2", "Intel(R) Arc(TM) A770 Graphics", 512, 64, (8, 16, 32), ("fp16", "xmx"))
# The least that OpenCL promises of local memory, and no matrix units.
MODEST = _gpu("skl", "A modest GPU", 24, 32, (8, 16, 32), ("fp64",)).model_copy(update={"max_group_size": 256})
WIDE_CPU = MAX.model_copy(
    update={"name": "paper/avx512", "kind": "cpu", "compute_units": 56, "vector_bytes": 64, "features": ("fp64",)}
)


class AsIf(Family):
    """A family as it would run on a paper device, with shuffles in place of the matrix instruction."""

    def __init__(self, family, paper):
        self._family, self._paper = family, paper
        self.name, self.language = family.name, family.language
        # Vectorising a GPU's kernel for the CPU takes seconds, far longer than running it at a test's sizes.
        self.source, self.options = (
            family.source,
            (*family.options, *["-cl-opt-disable"] * (family.language == "opencl")),
        )

    def unfit(self, problem, device):
        return self._family.unfit(problem, self._paper)

    def params(self, problem, device):
        return self._family.params(problem, self._paper)

    def safe(self, problem, device):
        return self._family.safe(problem, self._paper)

    def legal(self, problem, config, device):
        return self._family.legal(problem, config, self._paper)

    def launches(self, problem, config, device):
        return self._family.launches(problem, config, self._paper)

    def tiles(self, problem, config, device):
        return self._family.tiles(problem, config, self._paper)

    def generated(self, problem):
        return self._family.generated(problem)

    def defines(self, problem, config, device):
        return {**self._family.defines(problem, config, self._paper), "MATRIX_UNIT": 0}


def compile_with_ocloc(family, problem, config, gpu, folder):
    """The GPU's assembly, as text."""
    if not (ocloc := shutil.which("ocloc")):
        pytest.skip("ocloc is not installed")
    build = family.build(problem, config, gpu)
    for name, text in ((build.source.name, build.source.text), *build.source.headers):
        (folder / name).write_text(text)
    options = " ".join([*build.flags, f"-I {folder}"])
    command = [ocloc, "compile", "-file", build.source.name, "-device", gpu.local_name, "-options", options]
    dumping = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCurrentDir": "1"}
    done = subprocess.run(command, cwd=folder, env=dumping, capture_output=True, text=True, check=False)
    log = done.stdout + done.stderr
    assert done.returncode == 0 and "error" not in log.lower(), log[:2000]  # it can print an error and still succeed
    return "".join(path.read_text() for path in folder.glob("*.asm"))
