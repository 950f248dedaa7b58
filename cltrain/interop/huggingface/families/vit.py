"""Vision transformers. Their positions are resized, so they take images of any size."""

from functools import cached_property
from typing import ClassVar, Literal

from pydantic import PositiveFloat

from cltrain.interop.huggingface.families.base import Activation, Count, Depth, Family, Layers, Rate, dense
from cltrain.interop.huggingface.hub import Settings


class _Config(Settings):
    hidden_size: Count = 768
    num_hidden_layers: Depth = 12
    num_attention_heads: Count = 12
    intermediate_size: Count = 3072
    mlp_ratio: PositiveFloat = 4
    hidden_act: Activation = "gelu"
    hidden_dropout_prob: Rate = 0
    attention_probs_dropout_prob: Rate = 0
    drop_path_rate: Rate = 0
    layer_norm_eps: PositiveFloat
    image_size: Count = 224
    patch_size: Count
    qkv_bias: Literal[True] = True
    use_swiglu_ffn: Literal[False] = False


class Vit(Family):
    title, kinds, wrapper, has_class_token = "ViT", "vit", "vit.", True
    spare = r"pooler|classifier|embeddings\.mask_token"
    names: ClassVar = {
        r"patches": "patch_embeddings.projection",
        r"start\.token": "cls_token",
        r"positions\.weight": "position_embeddings",
        r"^layer\.": "encoder.layer.",
        r"attention\.(query|key|value)": r"attention.attention.\1",
        r"attention_output": "output.dense",
        r"norm1": "layernorm_before",
        r"norm2": "layernorm_after",
        r"fc1": "intermediate.dense",
        r"fc2": "output.dense",
    }

    @cached_property
    def config(self) -> _Config:
        return self.files.settings(_Config)

    def body(self) -> Layers:
        config = self.config
        embeddings = {
            "width": config.hidden_size,
            "patch_size": config.patch_size,
            "positions": 1 + (config.image_size // config.patch_size) ** 2,
            "dropout": config.hidden_dropout_prob,
            "name": "embeddings",
        }
        layer = {
            "heads": config.num_attention_heads,
            "activation": config.hidden_act,
            "epsilon": config.layer_norm_eps,
            "dropout": config.hidden_dropout_prob,
            "attention_dropout": config.attention_probs_dropout_prob,
        }
        block, own = self._layer()
        return [
            {"vit.embeddings": embeddings},
            *({block: layer | own | {"name": f"layer_{n}"}} for n in range(config.num_hidden_layers)),
            {"layer_norm": {"epsilon": config.layer_norm_eps, "name": "layernorm"}},
        ]

    def _layer(self) -> tuple[str, dict[str, float]]:
        return "vit.layer", {"inner": self.config.intermediate_size}

    def head(self, classes: int) -> Layers:
        return [{"take": 0}, dense(classes, "classifier")]


class Dinov2(Vit):
    title, kinds, wrapper = "DINOv2", "dinov2", "dinov2."
    names: ClassVar = {
        **{pattern: name for pattern, name in Vit.names.items() if pattern[:-1] not in ("norm", "fc")},
        r"fc(\d)": r"mlp.fc\1",
        r"scale(\d)\.factors\.value": r"layer_scale\1.lambda1",
    }

    def _layer(self) -> tuple[str, dict[str, float]]:
        config = self.config
        inner = int(config.hidden_size * config.mlp_ratio)
        return "vit.scaled_layer", {"inner": inner, "drop_path": config.drop_path_rate}

    def head(self, classes: int) -> Layers:
        return [
            {"slice": {"start": 1, "axis": 1}},
            {"global_avg_pool": {"name": "mean"}},
            {"take": {"index": 0, "input": "layernorm"}},
            {"concat": "mean"},
            dense(classes, "classifier"),
        ]
