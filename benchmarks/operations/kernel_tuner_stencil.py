"""Kernel Tuner's side of the race: every config of examples/stencil/cuda.toml, each checked against NumPy's answer.

python benchmarks/operations/kernel_tuner_stencil.py SIZE
"""

import importlib
import json
import runpy
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

_ROOT = Path(__file__).parents[2]
_EXAMPLE = _ROOT / "examples" / "stencil"


def main() -> None:
    size, spec = int(sys.argv[1]), tomllib.loads((_EXAMPLE / "cuda.toml").read_text())
    header = "#define TILEWRIGHT_F32 1\n" + (_ROOT / "kernels/include/tilewright.h").read_text()
    source = (_EXAMPLE / spec["source"]).read_text().replace('#include "tilewright.h"', header)
    x, rate = np.random.default_rng(0).standard_normal((size + 2, size + 2), dtype="float32"), np.float32(0.2)
    answer = runpy.run_path(str(_EXAMPLE / "stencil.py"))["reference"](x, rate)
    with redirect_stdout(sys.stderr):
        results, _ = importlib.import_module("kernel_tuner").tune_kernel(
            spec["entry"],
            source.replace("#pragma once", ""),
            (size, size),
            [x, np.zeros_like(answer), np.int32(size), np.int32(size), rate],
            spec["params"],
            restrictions=spec["where"][:1],  # the other rule is on the size
            block_size_names=spec["group"],
            grid_div_x=["BLOCK_X", "TILE_X"],
            grid_div_y=["BLOCK_Y", "TILE_Y"],
            answer=[None, answer, None, None, None],
            atol=1e-5,
            lang="cupy",
            quiet=True,
        )
    timed = [result for result in results if "__error__" not in result]
    best = min(timed, key=lambda result: result["time"])
    spent_s = {part: sum(each[f"{part}_time"] for each in timed) / 1000 for part in ("compile", "verification")}
    winner = {name: int(best[name]) for name in spec["params"]}
    print(json.dumps({"configs": len(results), "ok": len(timed), "spent_s": spent_s, "winner": winner}))


if __name__ == "__main__":
    main()
