"""Wall time for every config of one user's CUDA kernel, beside Kernel Tuner: each a new process with empty caches.

pip install kernel_tuner==1.5.0 && python -m benchmarks.search.peer
"""

import argparse
import tempfile
from pathlib import Path

from .jobs import split_table, timed, tune

_HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--backend", default="cupy", help="Kernel Tuner's: cupy, nvcuda or pycuda")
    options = parser.parse_args()
    problem = ["gemm", *(f"{name}={options.size}" for name in "mnk"), "dtype=f32"]
    with tempfile.TemporaryDirectory() as folder:
        ours_s, (job,) = tune([*problem, "--kernel", str(_HERE / "sgemm.toml"), "--trials", "1000"], Path(folder, "a"))
        assert job.best
        print(
            f"Tilewright: {ours_s:.1f} s, {job.trials}, winner {job.best.config}\n\n{split_table([job])}\n", flush=True
        )
        script = str(_HERE / "peer_kernel_tuner.py")
        peer_s, peer = timed([script, str(options.size), options.backend], Path(folder, "b"))
    print(
        f"Kernel Tuner ({options.backend}): {peer_s:.1f} s, {peer}\n\nTilewright is {peer_s / ours_s:.1f} times as fast"
    )
    assert peer["configs"] == sum(job.trials.values()), "the two did not try the same configs"


if __name__ == "__main__":
    main()
