"""Image files as the pictures that a person sees, cut to a model's size."""

from __future__ import annotations

import functools
import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import wherry as wy
from wherry.errors import UserError

from .table import Table

_SUFFIXES = ".jpg .jpeg .jfif .png .webp .avif .bmp .gif .tif .tiff .ppm .pgm .heic .heif".split()
_FORMATS = "JPEG PNG WEBP AVIF BMP GIF TIFF PPM".split()  # not all of Pillow's: some start other programs
_SPLITS = {"train", "val", "valid", "validation", "dev", "eval", "test"}
_LEAST_AREA = 0.35  # of an image, in a random crop


@functools.cache
def decoders() -> ThreadPoolExecutor:
    """Pillow releases the GIL while it decodes and resizes."""
    return ThreadPoolExecutor(wy.get_num_threads(), "wherry-images")


os.register_at_fork(after_in_child=decoders.cache_clear)


def is_image(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def read_folder(folder: Path, labelled: bool) -> Table:
    """The images below a folder, in order of their paths. Each one's label is the first folder on its path."""
    rows: list[dict[str, Any]] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        inside = Path(parent).relative_to(folder)
        label = inside.parts[0] if inside.parts else None
        rows += (
            {"image": inside / name, "label": label} for name in sorted(files) if is_image(name) and not is_hidden(name)
        )
    labels = {row["label"] for row in rows}
    if not rows:
        raise UserError(f"there are no images in {folder}")
    if labelled and None in labels:
        raise UserError(f"{folder / rows[0]['image']} is in no class's folder; give each label a folder in {folder}")
    if labelled and "train" in labels and labels <= _SPLITS and any(row["image"].parts[2:] for row in rows):
        raise UserError(f"{folder} holds splits, not classes; give one of them, such as {folder / 'train'}")
    return Table(str(folder), ["image", "label"], lambda: ((row["image"], row) for row in rows), "file", folder)


def open_image(path: Path, least_side: int | None = None) -> Image.Image:
    """Upright, in 8-bit RGB, on white. With `least_side` a large JPEG is decoded at a fraction of its size."""
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            if least_side:
                stored.draft(None, (least_side, least_side))
            image = ImageOps.exif_transpose(stored)
    except FileNotFoundError:
        raise UserError(f"there is no image {path}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}); replace it or remove it") from None
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8
        image = Image.fromarray(((np.asarray(image, np.int64).clip(0, 65535) + 128) // 257).astype(np.uint8))
    elif image.mode == "F":
        raise UserError(f"{path} holds floating-point values, whose range is not known; save it in 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def check_image(path: Path) -> int:
    """Decodes it, and returns its checksum."""
    open_image(path, 1)
    return zlib.crc32(path.read_bytes())


@dataclass(frozen=True)
class Framing:
    """How a model wants its images."""

    size: tuple[int, int]  # columns and rows, as Pillow has them
    resized: int | tuple[int, int]  # before the centre is cut out: the shorter side, or both
    filter: int
    mean: tuple[float, ...]  # of values up to 255
    deviation: tuple[float, ...]
    rounds: bool = False  # whether the centre's corner is rounded to even, as by torchvision, and not down

    def centred(self, path: Path) -> NDArray[np.uint8]:
        image = open_image(path)
        (columns, rows), side = image.size, self.resized
        size = side if isinstance(side, tuple) else (side * columns // min(image.size), side * rows // min(image.size))
        left, top = ((round if self.rounds else math.floor)((a - b) / 2) for a, b in zip(size, self.size, strict=True))
        box = left, top, left + self.size[0], top + self.size[1]
        if size[0] * size[1] > 64 * self.size[0] * self.size[1]:  # a thin strip: enlarge only what is kept
            scale = columns / size[0], rows / size[1]
            kept: Any = tuple(edge * scale[index % 2] for index, edge in enumerate(box))
            return np.asarray(image.resize(self.size, self.filter, kept))
        return np.asarray(image.resize(size, self.filter).crop(box))

    def augmented(self, path: Path, key: tuple[int, ...]) -> NDArray[np.uint8]:
        """A random part, mirrored half of the time. `key` alone decides which."""
        area, aspect, left, top, mirror = np.random.default_rng(key).random(5)
        image = open_image(path, math.ceil(max(self.size) / math.sqrt(_LEAST_AREA)))
        area = (_LEAST_AREA + (1 - _LEAST_AREA) * area) * image.width * image.height
        aspect = (4 / 3) ** (2 * aspect - 1) * self.size[0] / self.size[1]
        width, height = min(math.sqrt(area * aspect), image.width), min(math.sqrt(area / aspect), image.height)
        left, top = left * (image.width - width), top * (image.height - height)
        box = left, top, min(left + width, image.width), min(top + height, image.height)
        image = image.resize(self.size, self.filter, box)
        return np.asarray(ImageOps.mirror(image) if mirror < 0.5 else image)
