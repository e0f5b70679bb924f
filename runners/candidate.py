"""One config of one family: the unit that is searched, checked and timed."""

from dataclasses import dataclass, field
from typing import Any

from tilewright.kernels.family import Config, Family, config_key


@dataclass(frozen=True)
class Candidate:
    family: Family[Any] = field(compare=False, repr=False)
    config: Config = field(compare=False, repr=False)
    key: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", f"{self.family.name} {config_key(self.config)}")
