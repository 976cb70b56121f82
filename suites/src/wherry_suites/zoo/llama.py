"""Llama, the models that share its layout, such as SmolLM2, and Qwen2, which adds biases to it."""

from dataclasses import replace

from .config import Config, head_size
from .decoder import DecoderConfig
from .family import Family
from .rotary import read_rotary

NAMES = {
    "backbone.words": "*embed_tokens",
    "backbone.layers.{}.attention_norm": "*layers.{}.input_layernorm",
    "backbone.layers.{}.query": "*layers.{}.self_attn.q_proj",
    "backbone.layers.{}.key": "*layers.{}.self_attn.k_proj",
    "backbone.layers.{}.value": "*layers.{}.self_attn.v_proj",
    "backbone.layers.{}.output": "*layers.{}.self_attn.o_proj",
    "backbone.layers.{}.inner_norm": "*layers.{}.post_attention_layernorm",
    "backbone.layers.{}.gate": "*layers.{}.mlp.gate_proj",
    "backbone.layers.{}.up": "*layers.{}.mlp.up_proj",
    "backbone.layers.{}.down": "*layers.{}.mlp.down_proj",
    "backbone.final_norm": "*norm",
    "head": "lm_head",
}


def family(config: Config) -> Family:
    config.require(rope_interleaved=False)
    width, heads = config.count("hidden_size", 4096), config.count("num_attention_heads", 32)
    size = config.count("head_dim", 0, least=0) or head_size(width, heads)
    positions, vocabulary = config.count("max_position_embeddings", 2048), config.count("vocab_size", 32000)
    padding_id = config.values.get("pad_token_id")
    decoder = DecoderConfig(
        vocabulary=vocabulary,
        positions=positions,
        tied=config.flag("tie_word_embeddings", False),
        rotary=read_rotary(config, size, positions),
        padding_id=padding_id if padding_id in range(vocabulary) else None,
        width=width,
        layers=config.depth("num_hidden_layers", 32),
        heads=heads,
        key_heads=config.count("num_key_value_heads", heads),
        head_size=size,
        inner_width=config.count("intermediate_size", 11008),
        activation=config.activation("hidden_act", "silu"),
        gated=True,
        centred=False,
        norm_eps=config.fraction("rms_norm_eps", 1e-6),
        attention_bias=config.flag("attention_bias", False),
        output_bias=config.flag("attention_bias", False),
        inner_bias=config.flag("mlp_bias", False),
        attention_dropout=config.fraction("attention_dropout", 0.0),
        initializer_range=config.fraction("initializer_range", 0.02),
    )
    return Family("Llama", "model", decoder, NAMES, tied=decoder.other_names)


def qwen2_family(config: Config) -> Family:
    config.require(use_sliding_window=False, use_mrope=False)
    llama = family(config)
    return replace(llama, name="Qwen2", config=replace(llama.config, attention_bias=True, output_bias=False))
