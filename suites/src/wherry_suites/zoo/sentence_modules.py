"""The files by which sentence-transformers turns an encoder's states into one vector."""

from __future__ import annotations

from typing import NamedTuple, Self

from wherry.errors import UserError
from wherry.files import json_bytes

from ..data.table import listing
from .config import Config
from .pretrained import Pretrained

_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class SentenceModules(NamedTuple):
    pooling: str = "mean"
    normalises: bool = True
    max_length: int | None = None
    lowers: bool = False  # the case of a text, before the tokenizer sees it

    @classmethod
    def of(cls, pretrained: Pretrained) -> Self:
        """The defaults for a bare encoder."""
        listed = pretrained.json("modules.json", list)
        if not listed:
            return cls()
        paths = {str(module.get("type")).rpartition(".")[2]: module.get("path") for module in listed}
        if list(paths) not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            raise UserError(
                f"{pretrained.name} has the modules {listing(paths)}; only Pooling and Normalize can follow"
            )
        pooling = pretrained.json(f"{paths['Pooling']}/config.json")
        options = Config(pretrained.json("sentence_bert_config.json"))
        modes = "+".join(_MODES.get(key, key) for key, on in pooling.items() if key.startswith("pooling_mode_") and on)
        mode = Config(pooling).choice("pooling_mode", modes or "mean", _MODES.values())
        length = options.values.get("max_seq_length")
        length = length or pretrained.json("tokenizer_config.json").get("model_max_length")
        return cls(mode, "Normalize" in paths, length and int(length), options.flag("do_lower_case", False))

    def files(self, width: int, max_length: int) -> dict[str, bytes]:
        paths = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if self.normalises else {})
        contents = {
            "modules.json": [
                {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for index, (kind, path) in enumerate(paths.items())
            ],
            "1_Pooling/config.json": {"word_embedding_dimension": width}
            | {key: mode == self.pooling for key, mode in _MODES.items()},
            "sentence_bert_config.json": {"max_seq_length": max_length, "do_lower_case": self.lowers},
        }
        return {name: json_bytes(content) for name, content in contents.items()}
