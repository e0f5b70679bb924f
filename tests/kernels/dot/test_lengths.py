"""Dot at the lengths where tiles and grids end, on both back ends."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.kernels import assert_correct, local_device
from tilewright.kernels.catalog import built_in
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine, tile_length

COMBINES = [combine for combine in Combine if combine != Combine.COLLECTOR]


@pytest.mark.parametrize("backend", ["sycl", pytest.param("cuda", marks=pytest.mark.gpu)])
@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 3), st.integers(0, 2), st.integers(-1, 1), st.integers(0, 1), st.sampled_from(COMBINES))
@example(0, 0, 1, 0, Combine.ATOMICS)
@example(0, 1, -1, 1, Combine.LAST_GROUP)
@example(0, 1, 1, 0, Combine.HOST)
@example(1, 0, 0, 1, Combine.SECOND_LAUNCH)
@example(2, 0, 0, 0, Combine.HOST)
def test_whole_grids_and_tiles_and_one_off_are_right(backend, grids, tiles, off, chunked, combine):
    (family,), device = built_in("dot", backend), local_device(backend).device
    config = family.safe(Dot(n=1, dtype="f64"), device)
    config |= {"GROUPS_PER_UNIT": 4, "CHUNKED": chunked, "COMBINE": int(combine)}
    if "STREAMS" in config:
        config["STREAMS"] = chunked
    n = max(1, (grids * 4 * device.compute_units + tiles) * tile_length(config) + off)
    assert_correct(family, Dot(n=n, dtype="f64"), [config], full=False)
