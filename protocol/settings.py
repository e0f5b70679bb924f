"""The settings that every part reads from `TILEWRIGHT_*` variables."""

from pathlib import Path

import platformdirs
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILEWRIGHT_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("tilewright"))
    server: str | None = None
    token: str | None = None

    @property
    def database_file(self) -> Path:
        """Where results are kept while no server is set."""
        return self.home.expanduser().resolve() / "tilewright.db"
