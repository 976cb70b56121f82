"""RoBERTa and XLM-R: BERT with positions that start after the padding id, and a pooler that belongs to the head."""

from dataclasses import replace

from . import bert
from .config import Config
from .family import Family

NAMES = bert.NAMES | {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}


def family(config: Config) -> Family:
    encoder = bert.read_config(Config({"vocab_size": 50265, "pad_token_id": 1, **config.values}))
    first = encoder.padding_id + 1
    encoder = replace(encoder, first_position=first, positions=encoder.positions - first, drops_before_pooler=True)
    return Family("Roberta", "roberta", encoder, NAMES)


def multilingual_family(config: Config) -> Family:
    return replace(family(config), name="XLMRoberta")
