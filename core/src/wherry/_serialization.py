"""`save` and `load`: nested state in one safetensors file, with no pickle.

Each tensor is stored under its path in the state, so a flat state dict is an ordinary safetensors file. The nesting
is JSON under "wherry.structure" in the file's metadata: plain values stand for themselves, and anything else is an
object with one key that says what it is. "wherry.checksum" covers that and the tensors.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Mapping
from itertools import starmap
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import _dtypes
from ._creation import tensor
from ._dtypes import DeviceLike, device_code, device_of, dtype_named
from ._ops.complex_numbers import view_as_complex, view_as_real
from ._tensor import Tensor, function
from .files import write_safetensors

FORMAT_VERSION = 1

File = str | os.PathLike[str] | IO[bytes]


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray[Any, Any]] = {}
        self._names: dict[Any, str] = {}

    def encode(self, value: Any, path: str) -> Any:
        def inside(key: Any) -> str:
            return f"{path}/{key}" if path else str(key)

        if isinstance(value, Tensor) and value.dtype is _dtypes.complex128:  # which safetensors does not have
            return {"pairs": self._store(view_as_real(value.detach()), path)}
        if isinstance(value, Tensor):
            return {"tensor": self._store(value, path)}
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, _dtypes.dtype):
            return {"dtype": value.name}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key, path), self.encode(item, inside(key))] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            items = [self.encode(item, inside(index)) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        raise TypeError(
            f"save: cannot store the {type(value).__name__} at {path or 'the top'!r}; only tensors, numbers, text, "
            "lists, tuples and dicts can be saved (for a model or an optimizer, save its state_dict())"
        )

    def _store(self, value: Tensor, path: str) -> str:
        identity = (value.data_ptr(), value._layout) if value.numel() else object()  # tied tensors are stored once
        if identity not in self._names:
            name = path or "tensor"
            while name in self.arrays or name == "__metadata__":
                name += "'"
            self._names[identity] = name
            self.arrays[name] = value.detach().contiguous().cpu().numpy()
        return self._names[identity]


def _decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    decoders: dict[str, Callable[[], Any]] = {
        "tensor": lambda: tensors[content],
        "pairs": lambda: view_as_complex(tensors[content]),
        "dtype": lambda: dtype_named(content),
        "tuple": lambda: tuple(_decode(content, tensors)),
        "dict": lambda: dict(_decode(content, tensors)),
    }
    return decoders[kind]()


def _checksum(name: str, array: np.ndarray[Any, Any]) -> int:
    """A file's is the sum of its tensors' and its structure's, so their order does not matter."""
    described = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, described)


@function
def save(obj: Any, f: File) -> None:
    """Saves tensors, numbers and text, nested in dicts, lists and tuples. A path is replaced whole or not at all."""
    import safetensors.numpy

    encoder = _Encoder()
    structure = json.dumps(encoder.encode(obj, ""), separators=(",", ":"))
    metadata = {"format": "pt", "wherry.version": str(FORMAT_VERSION), "wherry.structure": structure}
    metadata["wherry.checksum"] = str(sum(starmap(_checksum, encoder.arrays.items()), zlib.crc32(structure.encode())))
    if not isinstance(f, str | os.PathLike):
        f.write(safetensors.numpy.save(encoder.arrays, metadata))
        return
    write_safetensors(f, encoder.arrays, metadata)


def _read(path: Path, device: DeviceLike) -> Any:
    import safetensors

    with path.open("rb"), safetensors.safe_open(path, "numpy", backend="pread") as file:
        metadata = file.metadata() or {}
        if int(metadata.get("wherry.version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise ValueError("it was written by a newer version of Wherry")
        if any(file.get_slice(name).get_dtype() == "BF16" for name in file.offset_keys()):
            _dtypes.bfloat16.numpy  # noqa: B018  (makes the dtype known to NumPy, which takes half a second)
        tensors, stored = {}, metadata.get("wherry.checksum")
        checksum = zlib.crc32(metadata.get("wherry.structure", "").encode())
        for name in file.offset_keys():
            tensors[name] = tensor(array := file.get_tensor(name), device=device)
            checksum += _checksum(name, array) if stored else 0
    if stored not in (None, str(checksum)):
        raise ValueError("its contents do not match their checksum")
    return _decode(json.loads(metadata["wherry.structure"]), tensors) if "wherry.structure" in metadata else tensors


@function
def load(f: File, map_location: DeviceLike = None, *, weights_only: bool = True) -> Any:
    """Loads what `save` wrote, or any safetensors file as a dict. It never runs code, whatever `weights_only` is.

    Tensors come back on `map_location`, or else on the CPU.
    """
    import tempfile

    import safetensors

    device = device_of(device_code(map_location))
    try:
        if isinstance(f, str | os.PathLike):
            return _read(Path(f), device)
        with tempfile.NamedTemporaryFile() as copy:  # the library reads metadata only from a path
            copy.write(f.read())
            copy.flush()
            return _read(Path(copy.name), device)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"load: {f} is not a whole safetensors file that Wherry can read: {error}") from None
