"""The vision transformer that ViT and DINOv2 share, and the classifier that goes on any image backbone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import wherry as wy
from wherry import nn
from wherry.nn import functional as F

from .blocks import Linear
from .config import Config, head_size
from .transformer import Rows, Transformer, TransformerConfig


@dataclass(frozen=True, kw_only=True)
class VisionConfig(TransformerConfig):
    patch: int
    grid: int  # patches along a side of the images that the table of positions is for
    pools_patches: bool = False  # whether the mean of the patches follows the class token in the features

    @property
    def features(self) -> int:
        return self.width * (1 + self.pools_patches)

    def backbone(self) -> VisionTransformer:
        return VisionTransformer(self)


def read_shared(config: Config, patch: int, norm_eps: float) -> dict[str, Any]:
    """The settings that both families name alike, given the defaults in which they differ."""
    config.require(num_channels=3, pruned_heads={})
    width, heads = config.count("hidden_size", 768), config.count("num_attention_heads", 12)
    patch, dropout = config.count("patch_size", patch), config.fraction("hidden_dropout_prob", 0.0)
    return {
        "patch": patch,
        "grid": config.count("image_size", 224, least=patch) // patch,
        "width": width,
        "layers": config.depth("num_hidden_layers", 12),
        "heads": heads,
        "key_heads": heads,
        "head_size": head_size(width, heads),
        "activation": config.activation("hidden_act"),
        "norm_eps": config.fraction("layer_norm_eps", norm_eps),
        "attention_bias": config.flag("qkv_bias", True),
        "dropout": dropout,
        "embedding_dropout": dropout,
        "attention_dropout": config.fraction("attention_probs_dropout_prob", 0.0),
        "initializer_range": config.fraction("initializer_range", 0.02),
    }


class VisionTransformer(Transformer):
    """Normalised images [batch, 3, rows, columns] to [batch, features]. `numbers` key each image's dropout."""

    config: VisionConfig

    def __init__(self, config: VisionConfig) -> None:
        super().__init__(config)
        self.patches = nn.Conv2d(3, config.width, config.patch, config.patch)
        self.class_token = nn.Parameter(wy.zeros(1, 1, config.width))
        self.positions = nn.Parameter(wy.zeros(1, 1 + config.grid**2, config.width))
        self.plan = self._plan(["patches.*", "class_token", "positions"])

    def _positions(self, rows: int, columns: int) -> wy.Tensor:
        grid = self.config.grid
        if rows == columns == grid:
            return self.positions
        table = self.positions[:, 1:].unflatten(1, (grid, grid)).permute(0, 3, 1, 2)
        table = F.interpolate(table, (rows, columns), mode="bicubic")
        return wy.cat([self.positions[:, :1], table.permute(0, 2, 3, 1).flatten(1, 2)], 1)

    def forward(self, images: wy.Tensor, numbers: wy.Tensor | None = None) -> Any:
        patches = self.patches(images).float().permute(0, 2, 3, 1)
        count, rows, columns, width = patches.shape
        states = wy.cat([self.class_token.expand(count, 1, width), patches.flatten(1, 2)], 1)
        states, length = states + self._positions(rows, columns), 1 + rows * columns
        offsets = wy.arange(count + 1, device=images.device) * length
        streams = (
            None if numbers is None else (numbers[:, None] * 2**32 + wy.arange(length, device=images.device)).view(-1)
        )
        places = None if self.config.pools_patches else offsets[:-1]
        states = self.transform(states.view(-1, width), Rows(offsets, offsets, streams), places)
        if not self.config.pools_patches:
            return states
        states = states.view(count, length, width)
        return wy.cat([states[:, 0], states[:, 1:].mean(1)], 1)


class ImageClassifier(nn.Module):
    """Logits for images of uint8 [batch, rows, columns, 3]."""

    mean: wy.Tensor
    deviation: wy.Tensor

    def __init__(self, config: Any, classes: int, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.backbone = config.backbone()
        self.classifier = Linear(config.features, classes)
        self.register_buffer("mean", wy.tensor(mean, dtype=wy.float32), persistent=False)
        self.register_buffer("deviation", wy.tensor(deviation, dtype=wy.float32), persistent=False)

    def forward(self, pixels: wy.Tensor, numbers: wy.Tensor | None = None) -> Any:
        images = ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2)
        return self.classifier(self.backbone(images, numbers))
