"""The models that we recommend. The first for a task is its default."""

from typing import NamedTuple

_TEXT, _TOKENS, _VECTORS = "text-classification", "token-classification", "embedding"
_LANGUAGE, _IMAGES = "causal-lm", "image-classification"


class Entry(NamedTuple):
    task: str
    model: str
    millions: int  # of parameters
    licence: str
    note: str


CATALOGUE = [
    Entry(_TEXT, "sentence-transformers/all-MiniLM-L6-v2", 23, "Apache-2.0", "English; the fastest"),
    Entry(_TEXT, "distilbert/distilbert-base-uncased", 66, "Apache-2.0", "English"),
    Entry(_TEXT, "FacebookAI/roberta-base", 125, "MIT", "English"),
    Entry(_TEXT, "FacebookAI/xlm-roberta-base", 278, "MIT", "100 languages"),
    Entry(_TOKENS, "distilbert/distilbert-base-uncased", 66, "Apache-2.0", "English; ignores case"),
    Entry(_TOKENS, "google-bert/bert-base-cased", 108, "Apache-2.0", "English"),
    Entry(_TOKENS, "FacebookAI/xlm-roberta-base", 278, "MIT", "100 languages"),
    Entry(_VECTORS, "sentence-transformers/all-MiniLM-L6-v2", 23, "Apache-2.0", "English"),
    Entry(_VECTORS, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 118, "Apache-2.0", "50 languages"),
    Entry(_LANGUAGE, "HuggingFaceTB/SmolLM2-135M-Instruct", 135, "Apache-2.0", "English; chat"),
    Entry(_LANGUAGE, "distilbert/distilgpt2", 82, "Apache-2.0", "English; plain text"),
    Entry(_IMAGES, "facebook/dinov2-small", 22, "Apache-2.0", "self-supervised"),
    Entry(_IMAGES, "timm/resnet18.a1_in1k", 12, "Apache-2.0", "the fastest; opens in timm"),
    Entry(_IMAGES, "microsoft/resnet-50", 26, "Apache-2.0", ""),
    Entry(_IMAGES, "google/vit-base-patch16-224", 86, "Apache-2.0", ""),
]


def default_model(task: str) -> str:
    return next(entry.model for entry in CATALOGUE if entry.task == task)
