"""`tilewright.autotune` against `triton.autotune`."""
