"""DINOv2: ViT with a learned scale on each branch. Its largest size has a gated inner layer."""

from . import vit
from .config import Config
from .family import Family
from .vision import VisionConfig, read_shared

NAMES = vit.NAMES | {
    "backbone.layers.{}.attention_norm": "*encoder.layer.{}.norm1",
    "backbone.layers.{}.attention_scale": "*encoder.layer.{}.layer_scale1.lambda1",
    "backbone.layers.{}.inner_norm": "*encoder.layer.{}.norm2",
    "backbone.layers.{}.up": "*encoder.layer.{}.mlp.fc1",
    "backbone.layers.{}.down": "*encoder.layer.{}.mlp.fc2",
    "backbone.layers.{}.inner_scale": "*encoder.layer.{}.layer_scale2.lambda1",
}
GATED_NAMES = NAMES | {
    "backbone.layers.{}.gate": "*encoder.layer.{}.mlp.weights_in",
    "backbone.layers.{}.up": "*encoder.layer.{}.mlp.weights_in",
    "backbone.layers.{}.down": "*encoder.layer.{}.mlp.weights_out",
}


def family(config: Config) -> Family:
    config.require(drop_path_rate=0.0)
    shared, gated = read_shared(config, 14, 1e-6), config.flag("use_swiglu_ffn", False)
    inner_width = int(shared["width"] * config.number("mlp_ratio", 4))
    if gated:
        shared["activation"], inner_width = "silu", (int(inner_width * 2 / 3) + 7) // 8 * 8
    vision = VisionConfig(**shared, inner_width=inner_width, gated=gated, scaled=True, pools_patches=True)
    inner = {part: f"mlp.{part}_proj" for part in ("gate", "up", "down") if gated}
    return Family(
        "Dinov2", "dinov2", vision, GATED_NAMES if gated else NAMES, renamed=vit.modules("encoder.layer", **inner)
    )
