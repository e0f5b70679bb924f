"""Forks eight ranks that make the same call at once. Each prints whether it tuned, and its config."""

import multiprocessing
import os

import torch
import triton

import tilewright
import tilewright._autotune.chooser  # loaded once, for all ranks
from tests.sdk.autotune.kernels import double


def rank(start):
    kernel = tilewright.autotune([triton.Config({"BLOCK": 1024}, warps) for warps in (2, 4)], ["n"])(double)
    x = torch.ones(1000, device="cpu" if triton.knobs.runtime.interpret else "cuda")
    start.wait()
    kernel[(1,)](x, torch.empty_like(x), 1000)
    os.write(1, f"{hasattr(kernel, 'configs_timings')} {kernel.best_config.num_warps}\n".encode())


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(8)
    for _ in range(8):
        context.Process(target=rank, args=(barrier,)).start()
