"""Kernel Tuner's side of peer.py: every config of sgemm.toml, each checked against NumPy's answer.

python benchmarks/search/peer_kernel_tuner.py SIZE BACKEND
"""

import importlib
import json
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np


def main() -> None:
    size, backend = int(sys.argv[1]), sys.argv[2]
    path = Path(__file__).with_name("sgemm.toml")
    spec = tomllib.loads(path.read_text())
    a, b = np.random.default_rng(0).standard_normal((2, size, size), dtype="float32")
    with redirect_stdout(sys.stderr):
        results, _ = importlib.import_module("kernel_tuner").tune_kernel(
            spec["entry"],
            path.with_name(spec["source"]).read_text(),
            (size, size),
            [a, b, np.zeros_like(a), *[np.int32(size)] * 3],
            spec["params"],
            restrictions=spec["where"],
            block_size_names=spec["group"],
            grid_div_x=["BLOCK_X", "TILE_X"],
            grid_div_y=["BLOCK_Y", "TILE_Y"],
            answer=[None, None, a @ b, None, None, None],
            atol=1e-2,
            lang=backend,
            quiet=True,
        )
    timed = [result for result in results if "__error__" not in result]
    best = min(timed, key=lambda result: result["time"])
    summary = {
        "configs": len(results),
        "ok": len(timed),
        "compile_s": sum(result["compile_time"] for result in timed) / 1000,
        "winner": {name: int(best[name]) for name in spec["params"]},
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
