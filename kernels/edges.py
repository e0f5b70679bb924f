"""The sizes at which tiled kernels go wrong."""

from collections.abc import Iterator, Mapping, Sequence


def edge_sizes(tiles: Mapping[str, Sequence[int]], longest: int) -> Iterator[dict[str, int]]:
    """Put every size one under, on, and one over each of its tiles, and on a multiple of it.

    The sizes take these in turn and out of step, so that a few shapes cover them all and their sides differ.
    """
    lengths = {
        name: [
            edge for tile in sorted(set(own)) for edge in (tile - 1, tile, tile + 1, 2 * tile) if 1 < edge <= longest
        ]
        or [3]
        for name, own in tiles.items()
    }
    for turn in range(max(map(len, lengths.values()))):
        yield {name: own[(turn + shift) % len(own)] for shift, (name, own) in enumerate(lengths.items())}
    # Kernels often have a path of their own for shapes without any ragged edge.
    whole = {name: max((tile for tile in own if tile <= longest), default=1) for name, own in tiles.items()}
    yield whole
    yield {name: tile * min(2 + shift, longest // tile) for shift, (name, tile) in enumerate(whole.items())}
