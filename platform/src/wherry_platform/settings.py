"""The options of a server."""

from dataclasses import dataclass, field
from pathlib import Path

GB = 10**9


@dataclass(frozen=True)
class Settings:
    home: Path
    database: str | None = None  # a URL of SQLAlchemy's
    storage: str | None = None  # a URL of fsspec's
    ray: str | None = None
    models: dict[str, str] = field(default_factory=dict)  # base models beside the catalogue's: where each name leads
    max_upload: int = 8 * GB
    max_unpacked: int = 16 * GB

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.home / 'platform.db'}"

    @property
    def storage_url(self) -> str:
        return self.storage or str(self.home / "files")
