"""BERT and its descendants."""

from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from cltrain.interop.huggingface.families.base import Activation, Count, Depth, Family, Layers, Rate, dense
from cltrain.interop.huggingface.hub import Settings


class _Config(Settings):
    """The aliases are DistilBERT's names."""

    vocab_size: Count
    hidden_size: Count = Field(768, alias="dim")
    num_hidden_layers: Depth = Field(12, alias="n_layers")
    num_attention_heads: Count = Field(12, alias="n_heads")
    intermediate_size: Count = Field(3072, alias="hidden_dim")
    hidden_act: Activation = Field("gelu", alias="activation")
    hidden_dropout_prob: Rate = Field(0.1, alias="dropout")
    attention_probs_dropout_prob: Rate = Field(0.1, alias="attention_dropout")
    max_position_embeddings: Count = 512
    type_vocab_size: Count = 2
    layer_norm_eps: PositiveFloat = 1e-12
    pad_token_id: NonNegativeInt | None = None
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False


class Bert(Family):
    title, kinds, wrapper, has_class_token = "BERT", "bert", "bert.", True
    spare = r"pooler|embeddings\.(position|token_type)_ids"
    names: ClassVar = {
        r"\.(word|position)s\.weight": r".\1_embeddings.weight",
        r"types\.value": "token_type_embeddings.weight",
        r"^layer": "encoder.layer",
        r"attention\.(query|key|value)": r"attention.self.\1",
        r"attention_output": "output.dense",
        r"attention_norm": "attention.output.LayerNorm",
        r"widen": "intermediate.dense",
        r"narrow": "output.dense",
        r"output_norm": "output.LayerNorm",
        r"embeddings\.norm": "embeddings.LayerNorm",
        r"^pooler": "pooler.dense",
    }
    has_types: ClassVar[bool] = True

    @cached_property
    def config(self) -> _Config:
        return self.files.settings(_Config)

    @property
    def first_position(self) -> int:
        return 0

    @property
    def most_tokens(self) -> int:
        return self.config.max_position_embeddings - self.first_position

    def body(self) -> Layers:
        config = self.config
        shared: dict[str, Any] = {"epsilon": config.layer_norm_eps, "dropout": config.hidden_dropout_prob}
        embeddings = shared | {
            "vocabulary": config.vocab_size,
            "width": config.hidden_size,
            "positions": config.max_position_embeddings,
            "first_position": self.first_position,
            "types": config.type_vocab_size if self.has_types else None,
            "name": "embeddings",
        }
        layer = shared | {
            "heads": config.num_attention_heads,
            "inner": config.intermediate_size,
            "activation": config.hidden_act,
            "attention_dropout": config.attention_probs_dropout_prob,
        }
        layers = [{"bert.layer": layer | {"name": f"layer_{n}"}} for n in range(config.num_hidden_layers)]
        return [{"bert.embeddings": embeddings}, *layers]

    def head(self, classes: int) -> Layers:
        return [{"take": 0}, dense(self.config.hidden_size, "pooler", "tanh"), dense(classes, "classifier")]


class Roberta(Bert):
    title, kinds, wrapper = "RoBERTa, XLM-RoBERTa", "(xlm-)?roberta", "roberta."
    names: ClassVar = {r"^classifier": "classifier.out_proj", r"^pooler": "classifier.dense"} | {
        pattern: name for pattern, name in Bert.names.items() if pattern != "^pooler"
    }

    @property
    def first_position(self) -> int:
        """Positions count on from the id of padding."""
        return (1 if self.config.pad_token_id is None else self.config.pad_token_id) + 1


class DistilBert(Bert):
    title, kinds, wrapper, has_types = "DistilBERT", "distilbert", "distilbert.", False
    names: ClassVar = {
        r"\.(word|position)s\.weight": r".\1_embeddings.weight",
        r"^layer": "transformer.layer",
        r"attention\.(q)uery|attention\.(k)ey|attention\.(v)alue": r"attention.\1\2\3_lin",
        r"attention_output": "out_lin",
        r"attention_norm": "sa_layer_norm",
        r"widen": "ffn.lin1",
        r"narrow": "ffn.lin2",
        r"output_norm": "output_layer_norm",
        r"embeddings\.norm": "embeddings.LayerNorm",
    }

    def head(self, classes: int) -> Layers:
        return [
            {"take": 0},
            dense(self.config.hidden_size, "pre_classifier", "relu"),
            dense(classes, "classifier"),
        ]
