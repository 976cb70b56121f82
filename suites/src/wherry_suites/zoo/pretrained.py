"""The files of a pretrained model, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.normalizers import BertNormalizer

import wherry as wy
from wherry.errors import UserError
from wherry.files import json_bytes, map_safetensors, write_bytes, write_safetensors

from . import hub, quantized
from .config import Config

_NORMALISER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_OLDER_TOKENIZER_FILES = ("vocab.txt", "vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json")


class Pretrained:
    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self.folder = Path(name).expanduser().resolve() if Path(name).expanduser().is_dir() else None
        if not self.folder and (not isinstance(name, str) or name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise UserError(f"there is no model folder {self.name}")
        self._revision: str | None = None
        self.config = self.json("config.json")
        if not self.config:
            raise UserError(f"{self.name} has no config.json, so it is not a model in the Hugging Face layout")

    @property
    def is_timm(self) -> bool:
        return "model_type" not in self.config and "architecture" in self.config

    def file(self, filename: str) -> Path | None:
        if self.folder:
            return self.folder / filename if (self.folder / filename).is_file() else None
        path = hub.fetch(self.name, filename, self._revision)
        if path and not self._revision:  # the model may have changed on the hub since its config was cached
            self._revision = path.parent.name
        return path

    def json(self, filename: str, kind: Any = dict) -> Any:
        """Empty if the model has no such file."""
        path = self.file(filename)
        try:
            content = json.loads(path.read_bytes()) if path else kind()
        except (ValueError, RecursionError) as error:
            raise UserError(f"{filename} of {self.name} is not valid JSON: {error}") from None
        if not isinstance(content, kind) or (kind is list and not all(isinstance(item, dict) for item in content)):
            raise UserError(
                f"{filename} of {self.name} must hold a JSON {'object' if kind is dict else 'list of objects'}"
            )
        return content

    def weights(self, mapped: bool = False) -> dict[str, wy.Tensor]:
        """If they are `mapped`, each part of a file is read only when it is used."""
        version = self.config.get(quantized.VERSION_KEY)
        if version not in (None, quantized.VERSION):
            raise UserError(f"{self.name} is quantised in version {version!r} of the format; upgrade Wherry to read it")
        usual = quantized.WEIGHTS if version else "model.safetensors"
        if whole := self.file(usual):
            paths: dict[str, Path | None] = {whole.name: whole}
        else:
            index = Config(self.json("model.safetensors.index.json"))
            shards = sorted(set(map(str, index.section("weight_map").values.values())))
            paths = {shard: self.file(shard) if Path(shard).name == shard else None for shard in shards}
        if not paths:
            raise UserError(f"{self.name} has no {usual}; weights in pickle files (.bin) are never loaded")
        weights: dict[str, wy.Tensor] = {}
        for filename, path in paths.items():
            if path is None:
                raise UserError(f"{self.name} lacks the file {filename}, which its index of weights names")
            try:
                if mapped or version:  # codes are read once, into another order
                    for name, array in map_safetensors(path).items():
                        weights[name] = (wy.from_numpy if mapped or name.endswith("_codes") else wy.tensor)(array)
                else:
                    weights |= wy.load(path)
            except ValueError as error:
                raise UserError(f"the weights of {self.name} are damaged; {error}") from None
        return weights

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        os.environ.setdefault("RAYON_NUM_THREADS", str(wy.get_num_threads()))
        complete = self.file("tokenizer.json")
        vocabulary = None if complete else self.file("vocab.txt")
        if not (complete or vocabulary):
            raise UserError(f"{self.name} has no tokenizer.json or vocab.txt; save its tokenizer into the same folder")
        try:
            tokenizer = Tokenizer.from_file(str(complete)) if complete else self._word_pieces(str(vocabulary))
        except (UserError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # the library raises nothing narrower, and its panics are no Exception
            raise UserError(f"the tokenizer of {self.name} cannot be read: {error}") from None
        options = self.json("tokenizer_config.json")
        for option, attribute in _NORMALISER_OPTIONS.items():  # transformers lets these override tokenizer.json
            if option in options and isinstance(tokenizer.normalizer, BertNormalizer):
                setattr(tokenizer.normalizer, attribute, options[option])
        return tokenizer

    def _word_pieces(self, vocabulary: str) -> Tokenizer:
        options = self.json("tokenizer_config.json")
        kind = (options.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
        if kind not in ("BertTokenizer", "DistilBertTokenizer"):
            raise UserError(f"{self.name} needs a {kind}, and has no tokenizer.json that describes it")
        tokenizer = BertWordPieceTokenizer(vocabulary)
        added = self.json("added_tokens.json")
        tokenizer.add_tokens([token for token, _ in sorted(added.items(), key=lambda item: item[1])])
        return Tokenizer.from_str(tokenizer.to_str())

    def special_tokens(self) -> dict[str, str]:
        """By names such as eos_token."""
        options = self.json("tokenizer_config.json")
        options = options if "eos_token" in options else self.json("special_tokens_map.json") | options
        tokens = {name: value for name, value in options.items() if name.endswith("_token")}
        tokens = {name: value.get("content") if isinstance(value, dict) else value for name, value in tokens.items()}
        return {name: value for name, value in tokens.items() if isinstance(value, str)}

    def files(self, *filenames: str) -> dict[str, bytes]:
        """Those that the model has."""
        return {filename: path.read_bytes() for filename in filenames if (path := self.file(filename))}

    def tokenizer_files(self, **options: Any) -> dict[str, bytes]:
        """The hub is asked for the older files only if they are needed: to learn that one is absent takes a request."""
        needs_older = self.folder or not self.file("tokenizer.json")
        files = self.files(*_TOKENIZER_FILES, *(_OLDER_TOKENIZER_FILES if needs_older else ()))
        return files | {"tokenizer_config.json": json_bytes(self.json("tokenizer_config.json") | options)}


def write_model(folder: Path, weights_file: str, weights: dict[str, wy.Tensor], files: dict[str, bytes]) -> None:
    """The files go in order after the weights. With the config last, a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in weights.items()}
    write_safetensors(folder / weights_file, arrays, {"format": "pt"})
    for filename, content in files.items():
        (folder / filename).parent.mkdir(exist_ok=True)
        write_bytes(folder / filename, content)
