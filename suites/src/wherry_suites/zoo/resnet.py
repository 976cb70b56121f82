"""ResNet, in transformers' layout and in timm's, which adds the wide and the ResNeXt forms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import wherry as wy
from wherry import nn
from wherry.nn import functional as F

from .config import Config
from .family import Family


@dataclass(frozen=True)
class ResNetConfig:
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    bottleneck: bool
    stem: int = 64
    first_stride: int = 1
    strides_early: bool = False  # in a bottleneck's first convolution, not its second
    widening: float = 1  # of a bottleneck, from a quarter of the block's width
    groups: int = 1
    dropout: float = 0.0  # of the pooled features
    initializer_range: float = 0.01

    @property
    def features(self) -> int:
        return self.widths[-1]

    def with_dropout(self, p: float) -> Self:
        return replace(self, dropout=p)

    def backbone(self) -> ResNet:
        return ResNet(self)


class Unit(nn.Module):
    """A convolution and its batch norm. A frozen one keeps to its running statistics."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.norm.register_buffer("num_batches_tracked", None)

    def forward(self, images: wy.Tensor, residual: wy.Tensor | None = None, relu: bool = True) -> wy.Tensor:
        norm, training = self.norm, self.training and self.convolution.weight.requires_grad
        # Activation checkpointing runs this twice, the first time with no gradient. The batch must count once.
        counts = not training or wy.is_grad_enabled()
        mean, variance = (norm.running_mean, norm.running_var) if counts else (None, None)
        return norm.normalise(
            self.convolution(images), mean, variance, norm.weight, norm.bias, training,
            residual=residual, relu=relu, recompute=relu and residual is None,
        )  # fmt: skip


class Block(nn.Module):
    def __init__(self, config: ResNetConfig, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.shortcut = Unit(inputs, outputs, 1, stride) if inputs != outputs or stride != 1 else None
        inner, (early, late) = int(outputs // 4 * config.widening), (stride, 1) if config.strides_early else (1, stride)
        self.units = nn.ModuleList(
            [Unit(inputs, inner, 1, early), Unit(inner, inner, 3, late, config.groups), Unit(inner, outputs, 1)]
            if config.bottleneck
            else [Unit(inputs, outputs, 3, stride), Unit(outputs, outputs, 3)]
        )

    def forward(self, images: wy.Tensor) -> Any:
        *first, last = self.units
        residual = images if self.shortcut is None else self.shortcut(images, relu=False)
        for unit in first:
            images = unit(images)
        return last(images, residual)


class ResNet(nn.Module):
    """Normalised images [batch, 3, rows, columns] to [batch, features]. Its `layers` are the stages."""

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        self.config = config
        self.stem = Unit(3, config.stem, 7, 2)
        self.layers = nn.ModuleList()
        inputs, stride = config.stem, config.first_stride
        for depth, width in zip(config.depths, config.widths, strict=True):
            blocks = [
                Block(config, width if index else inputs, width, 1 if index else stride) for index in range(depth)
            ]
            self.layers.append(nn.Sequential(*blocks))
            inputs, stride = width, 2

    def forward(self, images: wy.Tensor, numbers: wy.Tensor | None = None) -> Any:
        images = F.max_pool2d(self.stem(images), 3, 2, 1)
        for stage in self.layers:
            images = stage(images)
        return F.dropout(images.mean((2, 3), dtype=wy.float32), self.config.dropout, self.training, streams=numbers)


NAMES = {
    "backbone.stem.convolution": "*embedder.embedder.convolution",
    "backbone.stem.norm": "*embedder.embedder.normalization",
    "backbone.layers.{}.{}.shortcut.convolution": "*encoder.stages.{}.layers.{}.shortcut.convolution",
    "backbone.layers.{}.{}.shortcut.norm": "*encoder.stages.{}.layers.{}.shortcut.normalization",
    "backbone.layers.{}.{}.units.{}.convolution": "*encoder.stages.{}.layers.{}.layer.{}.convolution",
    "backbone.layers.{}.{}.units.{}.norm": "*encoder.stages.{}.layers.{}.layer.{}.normalization",
    "classifier": "classifier.1",
}
TIMM_NAMES = {
    "backbone.stem.convolution": "conv1",
    "backbone.stem.norm": "bn1",
    "backbone.layers.{}.{}.shortcut.convolution": "layer{+}.{}.downsample.0",
    "backbone.layers.{}.{}.shortcut.norm": "layer{+}.{}.downsample.1",
    "backbone.layers.{}.{}.units.{}.convolution": "layer{+}.{}.conv{+}",
    "backbone.layers.{}.{}.units.{}.norm": "layer{+}.{}.bn{+}",
    "classifier": "fc",
}
_NARROW, _WIDE = (64, 128, 256, 512), (256, 512, 1024, 2048)
_TIMM = {
    "resnet18": ResNetConfig((2, 2, 2, 2), _NARROW, False),
    "resnet34": ResNetConfig((3, 4, 6, 3), _NARROW, False),
    "resnet26": ResNetConfig((2, 2, 2, 2), _WIDE, True),
    "resnet50": ResNetConfig((3, 4, 6, 3), _WIDE, True),
    "resnet101": ResNetConfig((3, 4, 23, 3), _WIDE, True),
    "resnet152": ResNetConfig((3, 8, 36, 3), _WIDE, True),
    "wide_resnet50_2": ResNetConfig((3, 4, 6, 3), _WIDE, True, widening=2),
    "wide_resnet101_2": ResNetConfig((3, 4, 23, 3), _WIDE, True, widening=2),
    "resnext50_32x4d": ResNetConfig((3, 4, 6, 3), _WIDE, True, widening=2, groups=32),
    "resnext101_32x8d": ResNetConfig((3, 4, 23, 3), _WIDE, True, widening=4, groups=32),
}


def family(config: Config) -> Family:
    config.require(num_channels=3, hidden_act="relu")
    depths = config.depths("depths", (3, 4, 6, 3))
    resnet = ResNetConfig(
        depths=depths,
        widths=config.numbers("hidden_sizes", _WIDE, len(depths)),
        bottleneck=config.choice("layer_type", "bottleneck", ("basic", "bottleneck")) == "bottleneck",
        stem=config.count("embedding_size", 64),
        first_stride=1 + config.flag("downsample_in_first_stage", False),
        strides_early=config.flag("downsample_in_bottleneck", False),
    )
    return Family("ResNet", "resnet", resnet, NAMES)


def timm_family(config: Config) -> Family:
    config.require(model_args={}, global_pool="avg")
    resnet = _TIMM[config.choice("architecture", None, _TIMM)]
    return Family("ResNet", "", resnet, TIMM_NAMES)
