"""GPT-2 and DistilGPT-2."""

from .config import Config, head_size
from .decoder import DecoderConfig
from .family import Family

NAMES = {
    "backbone.words": "*wte",
    "backbone.positions": "*wpe",
    "backbone.layers.{}.attention_norm": "*h.{}.ln_1",
    "backbone.layers.{}.query": "*h.{}.attn.c_attn",
    "backbone.layers.{}.key": "*h.{}.attn.c_attn",
    "backbone.layers.{}.value": "*h.{}.attn.c_attn",
    "backbone.layers.{}.output": "*h.{}.attn.c_proj",
    "backbone.layers.{}.inner_norm": "*h.{}.ln_2",
    "backbone.layers.{}.up": "*h.{}.mlp.c_fc",
    "backbone.layers.{}.down": "*h.{}.mlp.c_proj",
    "backbone.final_norm": "*ln_f",
    "head": "lm_head",
}


def family(config: Config) -> Family:
    config.require(
        scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False, pruned_heads={}
    )
    width, heads = config.count("n_embd", 768), config.count("n_head", 12)
    decoder = DecoderConfig(
        vocabulary=config.count("vocab_size", 50257),
        positions=config.count("n_positions", 1024),
        tied=config.flag("tie_word_embeddings", True),
        width=width,
        layers=config.depth("n_layer", 12),
        heads=heads,
        key_heads=heads,
        head_size=head_size(width, heads),
        inner_width=config.count("n_inner", 4 * width),
        activation=config.activation("activation_function", "gelu_new"),
        norm_eps=config.fraction("layer_norm_epsilon", 1e-5),
        dropout=config.fraction("resid_pdrop", 0.1),
        attention_dropout=config.fraction("attn_pdrop", 0.1),
        embedding_dropout=config.fraction("embd_pdrop", 0.1),
        initializer_range=config.fraction("initializer_range", 0.02),
    )
    classes = {"ForCausalLM": "GPT2LMHeadModel"}
    return Family("GPT2", "transformer", decoder, NAMES, transposed=True, tied=decoder.other_names, classes=classes)
