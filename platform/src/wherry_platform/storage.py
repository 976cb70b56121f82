"""The files that the server and its workers share, in any store of fsspec's. A key is like a relative path."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import fsspec

from wherry.errors import UserError
from wherry.files import replacing

BLOCK = 8 << 20


class Storage:
    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise UserError(f"cannot use --storage: {error}") from None
        self._is_local = "file" in self._files.protocol
        self.url = self._root if self._is_local else url  # the same from any working folder

    def _path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key}"

    @contextmanager
    def create(self, key: str) -> Iterator[IO[bytes]]:
        """Once the block has ended, the file would outlast a power cut."""
        path = self._path(key)
        self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
        if self._is_local:
            with replacing(path) as temporary, temporary.open("wb") as file:
                yield file
        else:
            with self._files.open(path, "wb", block_size=BLOCK) as file:
                yield file

    def blocks(self, key: str) -> Iterator[bytes]:
        with self._files.open(self._path(key), "rb", block_size=BLOCK) as file:
            while block := file.read(1 << 20):
                yield block

    def sizes(self, key: str) -> dict[str, int]:
        """Of the files in a folder, by their paths in it."""
        folder = self._path(key)
        found = self._files.find(folder, detail=True)
        return {path[len(folder) + 1 :]: details["size"] for path, details in sorted(found.items())}

    def put(self, folder: Path, key: str) -> None:
        for path in folder.rglob("*"):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as source, self.create(f"{key}/{path.relative_to(folder)}") as target:
                    shutil.copyfileobj(source, target, BLOCK)

    def get(self, key: str, folder: Path) -> Path:
        if not (names := self.sizes(key)):
            raise UserError(f"a worker finds no {key} in the storage; every node of the cluster must reach --storage")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._files.get_file(self._path(f"{key}/{name}"), str(folder / name))
        return folder

    def remove(self, *keys: str) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._files.rm(self._path(key), recursive=True)
