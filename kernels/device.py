"""What a kernel family may know about a device."""

import re
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tilewright.kernels.backends import BACKENDS, BackendName, Language
from tilewright.kernels.device_features import Feature, of_capability, requirement

Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Device(BaseModel):
    """A device's model, limits and features, as plain data."""

    model_config = ConfigDict(frozen=True)

    name: Label = Field(description="Unique in a fleet: host, back end and index.", examples=["node7/cuda:0"])
    model: Label = Field(examples=["NVIDIA H100 80GB HBM3"])
    backend: BackendName
    kind: Literal["cpu", "gpu"]
    capability: Count = Field(0, description="CUDA compute capability, such as 90; 0 on SYCL.")
    compute_units: Count
    max_group_size: Count
    shared_bytes: Count = Field(description="The most shared (local) memory that one group can have.")
    cache_bytes: Count = Field(description="Size of the last-level cache.")
    memory_bytes: Count
    sub_group_sizes: tuple[Count, ...] = Field(max_length=16)
    vector_bytes: Count = Field(16, description="Width of a CPU's vector registers, or of a GPU's widest load.")
    features: tuple[Label, ...] = Field((), max_length=32, description="Such as fp64, wgmma, tma, fp8 and xmx.")

    @property
    def local_name(self) -> str:
        """The name on its own host, such as `cuda:0`."""
        return self.name.rpartition("/")[2]

    @property
    def language(self) -> Language:
        """The language of the built-in families."""
        return self.languages[0]

    @property
    def languages(self) -> tuple[Language, ...]:
        return BACKENDS[self.backend].languages

    def has(self, feature: Feature) -> bool:
        """Whether the device has a feature. Older runners list few features, so the capability is consulted too."""
        return _has(self.capability, self.features, feature)

    def lacks(self, *needed: Feature) -> str | None:
        """Return why a family that needs these features cannot run here, or None if it can."""
        return _lacking(self.capability, self.features, needed)

    def answers_to(self, selector: str) -> bool:
        """Whether `--device SELECTOR` means this device: by name, index, back end, kind, or whole words of its model.

        So `l4` does not mean an L40S. A number of one or two digits is an index, and a longer one a model's, as 4090.
        """
        wanted = selector.strip().lower()
        if wanted.isdecimal() and len(wanted) <= 2:
            return self.local_name.rpartition(":")[2] == wanted
        names = (self.name.lower(), self.local_name, self.backend, self.kind, self.model.lower())
        return wanted in names or bool((words := _words(wanted)) and f" {words} " in f" {_words(self.model)} ")


def _has(capability: int, listed: tuple[str, ...], feature: Feature) -> bool:
    return feature in of_capability(capability) or feature in listed


@lru_cache(maxsize=1024)
def _lacking(capability: int, listed: tuple[str, ...], needed: tuple[Feature, ...]) -> str | None:
    return next((requirement(feature) for feature in needed if not _has(capability, listed, feature)), None)


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))
