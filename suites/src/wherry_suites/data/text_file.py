"""A file of text in any usual encoding, perhaps gzipped, that can be read many times without being held in memory."""

from __future__ import annotations

import codecs
import functools
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from wherry.errors import UserError

_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1252 cp1250 cp1251 cp932 cp949 gb18030".split()  # Unicode, and Windows' own
_WESTERN_ACCENTS = "fr es it pt da no sv".split()  # languages whose own letters Windows-1250 reads as others
_SCRIPTS = {"Windows-1250": "Latin", "Windows-1251": "Cyrillic", "Windows-1252": "Latin"}
_SAMPLE = 1 << 20
_CURE = "save it as CSV or JSON Lines in UTF-8"


def _has_central_european_words(sample: bytes) -> bool:
    """Judges only the words that the two code pages read differently, as English around them favours the Western."""
    words = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]{3,}", sample))
    disputed = b" ".join(word for word in words if word.decode("cp1252", "replace") != word.decode("cp1250", "replace"))
    guess = disputed and chardet.detect(disputed, include_encodings=["cp1252", "cp1250"])["encoding"]
    return guess == "Windows-1250"


def _is_mostly_not_latin(sample: bytes) -> bool:
    """Of its bytes beyond ASCII. Accents stand among plain letters, while other scripts make whole words."""
    words = [word for word in re.findall(rb"[A-Za-z\x80-\xff]{2,}", sample) if min(word) >= 0x80 and max(word) >= 0xC0]
    return 2 * sum(map(len, words)) > len(re.findall(rb"[\x80-\xff]", sample))


class TextFile:
    """Iterating over it gives its lines, each ending in \\n whatever the file has."""

    def __init__(self, path: Path) -> None:
        if not os.path.exists(path):  # noqa: PTH110  (unlike Path.exists, it takes a name that is too long)
            raise UserError(f"there is no file {str(path)[:200]}")
        if path.is_dir():
            raise UserError(f"{path} is a folder; give a file of data")
        self.name, self.path = str(path), path
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if not path.is_file():  # a pipe can be read only once
            self._keep(open)
        if self.magic().startswith(b"\x1f\x8b"):
            try:
                self._keep(gzip.open)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise UserError(f"{self.name} is a damaged gzip file: {error}") from None

    def _keep(self, opener: Any) -> None:
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115  (it lasts as long as this object)
        with opener(self.path, "rb") as source:
            shutil.copyfileobj(source, copy)
        copy.flush()
        self._copy, self.path = copy, Path(copy.name)

    def magic(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(8)

    def _blocks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            while block := file.read(_SAMPLE) + file.readline(_SAMPLE):
                yield block

    def _sample(self) -> bytes:
        """The start, and then those lines that can tell encodings apart."""
        blocks = self._blocks()
        sample = next(blocks, b"")
        if b"\0" in sample:  # UTF-16, whose lines cannot be cut as bytes
            return sample[: len(sample) // 4 * 4]
        for block in blocks:
            if not block.isascii():
                sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
            if len(sample) > 2 * _SAMPLE:
                break
        return sample

    def _guess(self) -> str:
        """Refuses what would be a guess."""
        sample = self._sample()
        guesses = chardet.detect_all(
            sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS
        )
        encoding = guesses[0]["encoding"] or "utf-8"
        if encoding.lower().startswith("utf"):
            return encoding
        as_utf8 = re.sub("[\0-\x7f]+", "", sample.decode("utf-8", "replace"))
        if 2 * as_utf8.count("\ufffd") <= len(as_utf8):
            return "utf-8"  # perhaps with some damage, which is reported later
        rivals = [str(guess["encoding"]) for guess in guesses if 2 * guess["confidence"] > guesses[0]["confidence"]]
        if encoding == "Windows-1252":  # by far the commonest, so it takes more than a close call to doubt it
            is_open = "Windows-1250" in rivals and guesses[0]["language"] not in _WESTERN_ACCENTS
            rivals = [encoding, "Windows-1250"] if is_open and _has_central_european_words(sample) else [encoding]
        if encoding in _SCRIPTS and _is_mostly_not_latin(sample) == (_SCRIPTS[encoding] == "Latin"):
            raise UserError(f"{self.name} could be in {encoding} or in the encoding of another script; {_CURE}")
        if len({sample.decode(rival, "replace") for rival in rivals}) > 1:
            raise UserError(f"{self.name} could be in {' or in '.join(rivals)}, which read differently; {_CURE}")
        return encoding

    @functools.cached_property
    def encoding(self) -> str:
        """The whole file is valid in it."""
        encoding, line = self._guess(), 1
        decoder = codecs.getincrementaldecoder(encoding)()
        try:
            for block in self._blocks():
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise UserError(f"{self.name}, line {line}: this is not text in {encoding}; {_CURE}") from None
        return encoding

    def open(self) -> IO[str]:
        return io.TextIOWrapper(self.path.open("rb"), self.encoding)

    def __iter__(self) -> Iterator[str]:
        with self.open() as file:
            yield from file

    @functools.cached_property
    def start(self) -> str:
        with self.open() as file:
            return file.read(_SAMPLE)

    def pieces(self, size: int = 1 << 16) -> Iterator[str]:
        """The whole text, cut where no token is: between a word and the space after it, or else before a line end."""
        with self.open() as file:
            rest = ""
            while text := file.read(size):
                text = rest + text
                cut = re.match(r".*\w(?= \w)|.*\S(?=\n)|.*", text, re.DOTALL)[0] if len(text) >= size else text  # type: ignore[index]
                yield cut
                rest = text[len(cut) :]
            yield rest
