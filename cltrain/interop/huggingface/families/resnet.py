"""ResNet, with ResNeXt and the wide ones, under transformers' and timm's names."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

from cltrain.interop.huggingface.families.base import Count, Depth, Family, Layers, dense
from cltrain.interop.huggingface.hub import Settings


class _Config(Settings):
    embedding_size: Count = 64
    hidden_sizes: tuple[Count, Count, Count, Count] = (256, 512, 1024, 2048)
    depths: tuple[Depth, Depth, Depth, Depth] = (3, 4, 6, 3)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False


class _ResNet(Family):
    @property
    @abstractmethod
    def config(self) -> _Config: ...

    @abstractmethod
    def inner(self, stage: int) -> dict[str, int]:
        """The options of the stage's bottlenecks."""

    def body(self) -> Layers:
        config, channels = self.config, self.config.embedding_size
        layers: Layers = [{"resnet.stem": {"filters": channels, "name": "stem"}}]
        for stage, (filters, depth) in enumerate(zip(config.hidden_sizes, config.depths, strict=True), 1):
            for number in range(depth):
                strides = 2 if stage > 1 and not number else 1
                unit: dict[str, Any] = {
                    "filters": filters,
                    "strides": strides,
                    "name": f"layer{stage}_{number}",
                }
                if strides > 1 or filters != channels:
                    unit["shortcut"] = [{"resnet.projection": unit | {"name": "downsample"}}]
                unit |= self.inner(stage) if config.layer_type == "bottleneck" else {}
                layers.append({f"resnet.{config.layer_type}_unit": unit})
                channels = filters
        return layers

    def stages(self) -> Sequence[str]:
        return [f"layer{stage}_{depth - 1}" for stage, depth in enumerate(self.config.depths, 1)]


class ResNet(_ResNet):
    title, kinds, wrapper = "ResNet", "resnet", "resnet."
    names: ClassVar = {
        r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
        r"^stem\.(conv|bn)1": r"embedder.embedder.\1",
        r"downsample": "shortcut",
        r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
        r"\.conv\.": ".convolution.",
        r"\.bn\.": ".normalization.",
        r"^classifier": "classifier.1",
    }

    @cached_property
    def config(self) -> _Config:
        return self.files.settings(_Config)

    def inner(self, stage: int) -> dict[str, int]:
        return {"width": self.config.hidden_sizes[stage - 1] // 4}


class TimmResNet(_ResNet):
    title, kinds, spare = "timm's ResNet", r"timm/((wide_)?resnet\d+(_2)?|resnext\d+_\d+x\d+d)", r"fc\."
    names: ClassVar = {
        r"^stem\.": "",
        r"downsample\.conv": "downsample.0",
        r"downsample\.bn": "downsample.1",
    }

    @cached_property
    def config(self) -> _Config:
        last = "conv3" if "layer1.0.conv3.weight" in self.files.tensors.shapes else "conv2"
        found = {
            "embedding_size": self.shape("conv1.weight")[0],
            "hidden_sizes": [self.shape(f"layer{stage}.0.{last}.weight")[0] for stage in range(1, 5)],
            "depths": [self.count(f"layer{stage}.{{}}.") for stage in range(1, 5)],
            "layer_type": "bottleneck" if last == "conv3" else "basic",
        }
        return self.files.parse(_Config, "weights", found)

    def inner(self, stage: int) -> dict[str, int]:
        width, in_group = self.shape(f"layer{stage}.0.conv2.weight")[:2]
        return {"width": width, "groups": width // in_group}

    def head(self, classes: int) -> Layers:
        return ["global_avg_pool", dense(classes, "fc")]
