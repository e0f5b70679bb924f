"""The declared revisions of the built-in families. A stored result holds only for the revision that measured it.

A digest of the source would miss a change to a launch plan, and would make every result stale when a header is
only renamed. So `revisions.toml` declares each family's revision, beside digests of its source and of its plans.
A source that differs from the declared one is a revision of its own at once; a test does the same for the plans.
"""

import tomllib
from functools import cache
from pathlib import Path

PATH = Path(__file__).with_suffix(".toml")


@cache
def declared() -> dict[str, dict[str, str]]:
    """Return, by family, its `revision` and the digests of the `source` and `plans` for which that was declared."""
    return tomllib.loads(PATH.read_text())


def revision_of(family: str, source_digest: str) -> str:
    entry = declared().get(family)
    return entry["revision"] if entry and entry["source"] == source_digest else source_digest
