"""ViT."""

from .config import Config
from .family import Family
from .vision import VisionConfig, read_shared

NAMES = {
    "backbone.patches": "*embeddings.patch_embeddings.projection",
    "backbone.class_token": "*embeddings.cls_token",
    "backbone.positions": "*embeddings.position_embeddings",
    "backbone.layers.{}.attention_norm": "*encoder.layer.{}.layernorm_before",
    "backbone.layers.{}.query": "*encoder.layer.{}.attention.attention.query",
    "backbone.layers.{}.key": "*encoder.layer.{}.attention.attention.key",
    "backbone.layers.{}.value": "*encoder.layer.{}.attention.attention.value",
    "backbone.layers.{}.output": "*encoder.layer.{}.attention.output.dense",
    "backbone.layers.{}.inner_norm": "*encoder.layer.{}.layernorm_after",
    "backbone.layers.{}.up": "*encoder.layer.{}.intermediate.dense",
    "backbone.layers.{}.down": "*encoder.layer.{}.output.dense",
    "backbone.final_norm": "*layernorm",
    "classifier": "classifier",
}
_PROJECTIONS = {
    "query": "attention.q_proj",
    "key": "attention.k_proj",
    "value": "attention.v_proj",
    "output": "attention.o_proj",
}


def modules(layers: str, **inner: str) -> dict[str, str]:
    """What transformers calls the linear layers once it has loaded them."""
    return {
        f"backbone.layers.{{}}.{ours}": f"*{layers}.{{}}.{theirs}" for ours, theirs in (_PROJECTIONS | inner).items()
    }


def family(config: Config) -> Family:
    vision = VisionConfig(**read_shared(config, 16, 1e-12), inner_width=config.count("intermediate_size", 3072))
    return Family("ViT", "vit", vision, NAMES, renamed=modules("layers", up="mlp.fc1", down="mlp.fc2"))
