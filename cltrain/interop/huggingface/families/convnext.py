"""ConvNeXt, under transformers' and timm's names."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import PositiveFloat

from cltrain.interop.huggingface.families.base import Count, Depth, Family, Layers, Rate, dense
from cltrain.interop.huggingface.hub import Settings


class _Config(Settings):
    patch_size: Literal[4] = 4
    hidden_sizes: tuple[Count, Count, Count, Count] = (96, 192, 384, 768)
    depths: tuple[Depth, Depth, Depth, Depth] = (3, 3, 9, 3)
    hidden_act: Literal["gelu"] = "gelu"
    layer_norm_eps: PositiveFloat = 1e-12
    """Only the head's."""
    drop_path_rate: Rate = 0


class ConvNext(Family):
    title, kinds, wrapper, spare = "ConvNeXt", "convnext", "convnext.", "layernorm|classifier"
    names: ClassVar = {
        r"^stem\.conv": "embeddings.patch_embeddings",
        r"^stem\.norm": "embeddings.layernorm",
        r"^stages": "encoder.stages",
        r"blocks": "layers",
        r"downsample\.norm": "downsampling_layer.0",
        r"downsample\.conv": "downsampling_layer.1",
        r"conv_dw": "dwconv",
        r"\.norm": ".layernorm",
        r"fc(\d)": r"pwconv\1",
        r"scale\.factors\.value": "layer_scale_parameter",
    }

    @cached_property
    def config(self) -> _Config:
        return self.files.settings(_Config)

    def body(self) -> Layers:
        config, done = self.config, 0
        layers: Layers = [{"convnext.stem": {"filters": config.hidden_sizes[0], "name": "stem"}}]
        for stage, (filters, depth) in enumerate(zip(config.hidden_sizes, config.depths, strict=True)):
            if stage:
                layers.append({"convnext.down": {"filters": filters, "name": f"stages_{stage}_downsample"}})
            for number in range(depth):
                rate, done = config.drop_path_rate * done / (sum(config.depths) - 1), done + 1
                layers.append(
                    {"convnext.unit": {"drop_path": rate, "name": f"stages_{stage}_blocks_{number}"}}
                )
        return layers

    def stages(self) -> Sequence[str]:
        return [f"stages_{stage}_blocks_{depth - 1}" for stage, depth in enumerate(self.config.depths)]

    def head(self, classes: int) -> Layers:
        norm = {"epsilon": self.config.layer_norm_eps, "name": "layernorm"}
        return ["global_avg_pool", {"layer_norm": norm}, dense(classes, "classifier")]


class TimmConvNext(ConvNext):
    title, kinds = "timm's ConvNeXt", "timm/convnext_(atto|femto|pico|nano|tiny|small|base|x?large)"
    wrapper, spare = "", r"head\."
    names: ClassVar = {
        r"(stem)\.conv|(downsample)\.norm": r"\1\2.0",
        r"(stem)\.norm|(downsample)\.conv": r"\1\2.1",
        r"fc(\d)": r"mlp.fc\1",
        r"scale\.factors\.value": "gamma",
        r"^layernorm": "head.norm",
        r"^classifier": "head.fc",
    }

    @cached_property
    def config(self) -> _Config:
        found = {
            "hidden_sizes": [self.shape(f"stages.{stage}.blocks.0.conv_dw.weight")[0] for stage in range(4)],
            "depths": [self.count(f"stages.{stage}.blocks.{{}}.") for stage in range(4)],
        }
        return self.files.parse(_Config, "weights", found | {"layer_norm_eps": 1e-6})
