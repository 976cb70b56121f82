"""Compressed uploads, which may write neither outside their folder nor more than a limit."""

from __future__ import annotations

import gzip
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

from wherry.errors import UserError

MOST_ENTRIES = 1_000_000
_DEEPEST = 100
_NAMED_IN_UTF8, _ENCRYPTED = 0x800, 0x1  # flags of an entry


def _too_large(path: Path, limit: int) -> UserError:
    return UserError(f"{path.name} unpacks to more than the limit of {limit:,} bytes")


@contextmanager
def _opened(path: Path, limit: int) -> Iterator[zipfile.ZipFile]:
    """Python reads no more of an entry than its stated size, so the stated sizes can be trusted."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if len(entries) > MOST_ENTRIES:
                raise UserError(f"{path.name} has more than the limit of {MOST_ENTRIES:,} files")
            if sum(entry.file_size for entry in entries) > limit:
                raise _too_large(path, limit)
            if any(entry.flag_bits & _ENCRYPTED for entry in entries):
                raise UserError(f"{path.name} is encrypted; save it without a password")
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
                raise UserError(f"{path.name} has an unusual compression; save it with Deflate")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise UserError(f"{path.name} is not a whole zip file: {error}") from None


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Windows may write backslashes."""
    name = entry.filename
    with suppress(UnicodeError):
        name = name if entry.flag_bits & _NAMED_IN_UTF8 else name.encode("cp437").decode()
    return name.replace("\\", "/")


def unpack(path: Path, folder: Path, limit: int) -> None:
    """It makes only folders and plain files: a link becomes a file that holds its target's name."""
    with _opened(path, limit) as archive:
        folder.mkdir(parents=True)
        for entry in archive.infolist():
            if (name := _name(entry)).endswith("/"):
                continue
            if name.startswith("/") or ".." in Path(name).parts or PureWindowsPath(name).is_absolute():
                raise UserError(f"{path.name} has an entry that leads out of its folder: {name[:200]!r}")
            if name.count("/") > _DEEPEST:
                raise UserError(f"{path.name} has folders more than {_DEEPEST} deep")
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, (folder / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
            except OSError as error:
                raise UserError(f"cannot unpack {name[:200]!r} from {path.name}: {error.strerror}") from None


def require_within(path: Path, limit: int) -> None:
    """For a file that the readers unpack themselves: one that is gzipped, or a workbook, or both."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\3\4":
        with _opened(path, limit):
            return
    if start.startswith(b"\x1f\x8b"):
        with suppress(EOFError, gzip.BadGzipFile, zlib.error), gzip.open(path) as content:  # the readers name damage
            if content.read(4) == b"PK\3\4":
                raise UserError(f"{path.name} is compressed twice; upload what is in it")
            while content.read(1 << 20):
                if content.tell() > limit:
                    raise _too_large(path, limit)
