"""A program written against a release keeps working: names may be added, but none is taken away or newly required."""

import json
from pathlib import Path

import pytest

from tests.released.surface import describe
from tilewright.service.http.app import create_app


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def test_released_flags_routes_keys_and_python_names_remain(release):
    today, broken = describe(create_app), []
    for part, names in json.loads(release.read_text()).items():
        if part not in today:
            broken.append(f"{part} is gone")
        elif part.startswith("required by"):
            broken += [f"{name} is newly {part}" for name in today[part] if name not in names]
        else:
            broken += [f"{part} has lost {name}" for name in names if name not in today[part]]
    assert broken == []
