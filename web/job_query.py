"""The job page's state, as it stands in the URL."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tilewright.protocol.results import Status

_SETTING = re.compile(r"(\w+)\s*=\s*([^\s,]+)")


class JobQuery(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The figures of the parameters.
    family: str = ""
    x: str = ""
    y: str = ""
    # The table.
    status: Literal["", "failed"] | Status = ""
    kernel: str = ""
    where: str = Field("", max_length=500)
    sort: str = ""
    descending: bool = False
    page: int = Field(1, ge=1)

    @property
    def wanted(self) -> dict[str, str]:
        return dict(_SETTING.findall(self.where))

    @property
    def unread(self) -> str:
        """What `where` holds besides settings."""
        return _SETTING.sub("", self.where).strip(", ")
