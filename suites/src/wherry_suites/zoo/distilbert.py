"""DistilBERT: BERT without token types, and without dropout after the attention's output."""

from .config import Config
from .encoder import EncoderConfig
from .family import Family


def read_config(config: Config) -> EncoderConfig:
    config.require(sinusoidal_pos_embds=False, pruned_heads={})
    return EncoderConfig(
        vocabulary=config.count("vocab_size", 30522),
        positions=config.count("max_position_embeddings", 512),
        token_types=0,
        padding_id=config.count("pad_token_id", 0, least=0),
        width=config.count("dim", 768),
        layers=config.depth("n_layers", 6),
        heads=config.count("n_heads", 12),
        inner_width=config.count("hidden_dim", 3072),
        activation=config.activation("activation"),
        norm_eps=1e-12,
        dropout=config.fraction("dropout", 0.1),
        attention_dropout=config.fraction("attention_dropout", 0.1),
        attention_output_dropout=False,
        pooler_activation="relu",
        head_dropout=config.fraction("seq_classif_dropout", 0.2),
        initializer_range=config.fraction("initializer_range", 0.02),
        kept_heads=config.count("wherry_kept_heads", 0, least=0) or None,
    )


NAMES = {
    "backbone.words": "*embeddings.word_embeddings",
    "backbone.positions": "*embeddings.position_embeddings",
    "backbone.norm": "*embeddings.LayerNorm",
    "backbone.layers.{}.query": "*transformer.layer.{}.attention.q_lin",
    "backbone.layers.{}.key": "*transformer.layer.{}.attention.k_lin",
    "backbone.layers.{}.value": "*transformer.layer.{}.attention.v_lin",
    "backbone.layers.{}.output": "*transformer.layer.{}.attention.out_lin",
    "backbone.layers.{}.attention_norm": "*transformer.layer.{}.sa_layer_norm",
    "backbone.layers.{}.up": "*transformer.layer.{}.ffn.lin1",
    "backbone.layers.{}.down": "*transformer.layer.{}.ffn.lin2",
    "backbone.layers.{}.output_norm": "*transformer.layer.{}.output_layer_norm",
    "pooler": "pre_classifier",
    "classifier": "classifier",
    "tagger": "classifier",
}


def family(config: Config) -> Family:
    return Family("DistilBert", "distilbert", read_config(config), NAMES)
