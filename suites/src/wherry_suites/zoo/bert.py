"""BERT, and the models that share its layout, such as MiniLM."""

from .config import Config
from .encoder import EncoderConfig
from .family import Family


def read_config(config: Config) -> EncoderConfig:
    config.require(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False, pruned_heads={})
    dropout = config.fraction("hidden_dropout_prob", 0.1)
    return EncoderConfig(
        vocabulary=config.count("vocab_size", 30522),
        positions=config.count("max_position_embeddings", 512),
        token_types=config.count("type_vocab_size", 2),
        padding_id=config.count("pad_token_id", 0, least=0),
        width=config.count("hidden_size", 768),
        layers=config.depth("num_hidden_layers", 12),
        heads=config.count("num_attention_heads", 12),
        inner_width=config.count("intermediate_size", 3072),
        activation=config.activation("hidden_act"),
        norm_eps=config.fraction("layer_norm_eps", 1e-12),
        dropout=dropout,
        attention_dropout=config.fraction("attention_probs_dropout_prob", 0.1),
        attention_output_dropout=True,
        pooler_activation="tanh",
        head_dropout=config.fraction("classifier_dropout", dropout),
        initializer_range=config.fraction("initializer_range", 0.02),
        kept_heads=config.count("wherry_kept_heads", 0, least=0) or None,
    )


NAMES = {
    "backbone.words": "*embeddings.word_embeddings",
    "backbone.positions": "*embeddings.position_embeddings",
    "backbone.token_types": "*embeddings.token_type_embeddings",
    "backbone.norm": "*embeddings.LayerNorm",
    "backbone.layers.{}.query": "*encoder.layer.{}.attention.self.query",
    "backbone.layers.{}.key": "*encoder.layer.{}.attention.self.key",
    "backbone.layers.{}.value": "*encoder.layer.{}.attention.self.value",
    "backbone.layers.{}.output": "*encoder.layer.{}.attention.output.dense",
    "backbone.layers.{}.attention_norm": "*encoder.layer.{}.attention.output.LayerNorm",
    "backbone.layers.{}.up": "*encoder.layer.{}.intermediate.dense",
    "backbone.layers.{}.down": "*encoder.layer.{}.output.dense",
    "backbone.layers.{}.output_norm": "*encoder.layer.{}.output.LayerNorm",
    "pooler": "*pooler.dense",
    "classifier": "classifier",
    "tagger": "classifier",
}


def family(config: Config) -> Family:
    return Family("Bert", "bert", read_config(config), NAMES)
