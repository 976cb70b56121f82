"""Writing files so that a crash or a full disk never leaves half of one, and reading parts of large ones."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._settings import is_working_copy
from .errors import UserError

PARTIAL_SUFFIX = ".partial"

_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
}  # fmt: skip


def require_lasting(path: str | os.PathLike[str]) -> None:
    if is_working_copy() and not Path(path).is_absolute():
        raise UserError(f"on Ray the working folder is a temporary copy, so a result needs an absolute path: {path}")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path to write. Once the block ends without an error, that file takes the place of `path`."""
    require_lasting(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        temporary.chmod(mode)  # a library may have put a private file in its place
        _flush(temporary)
        temporary.replace(target)
        _flush(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def write_json(path: str | os.PathLike[str], content: object) -> None:
    write_bytes(path, json_bytes(content))


def write_safetensors(path: str | os.PathLike[str], arrays: dict[str, Any], metadata: dict[str, str]) -> None:
    import numpy as np
    import safetensors.numpy

    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}  # it ignores strides
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"could not write {path}: {error}") from None


def map_safetensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's arrays, of which only what is used is ever read. Writing to them leaves the file as it is."""
    import numpy as np
    import safetensors

    from ._dtypes import dtype_named

    with Path(path).open("rb") as file:
        try:
            with safetensors.safe_open(path, "numpy"):  # it checks the header, but can only give copies
                start = 8 + int.from_bytes(file.read(8), "little")
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
        header, memory, arrays = json.loads(file.read(start - 8)), np.memmap(file, np.uint8, "c"), {}
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name} in {path} is of the dtype {entry['dtype']}, which Wherry does not have")
        first, last = entry["data_offsets"]
        array = np.frombuffer(memory[start + first : start + last], dtype_named(_DTYPES[entry["dtype"]]).numpy)
        arrays[name] = np.require(array, requirements="A").reshape(entry["shape"])
    return arrays


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
