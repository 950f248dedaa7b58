"""timm's networks of inverted residuals. Their tensors tell the widths, depths and kernel sizes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from cltrain.errors import InputError
from cltrain.interop.huggingface.families.base import Family, Layers, dense


class EfficientNet(Family):
    title, kinds = "timm's EfficientNet", r"timm/(tf_)?efficientnet_b\d"
    names: ClassVar = {
        r"^stem\.conv": "conv_stem",
        r"^stem\.bn": "bn1",
        r"^top\.conv": "conv_head",
        r"^top\.bn": "bn2",
        r"(\d)\.bn\.": r"\1.bn1.",
    }
    activation, gate = "silu", ("silu", "sigmoid")

    @property
    def strides(self) -> Sequence[int]:
        """Of each stage's first block."""
        return 1, 2, 2, 2, 1, 2, 1

    def activation_in(self, stage: int) -> str:
        return self.activation

    def body(self) -> Layers:
        if self.count("blocks.{}.") != len(self.strides):
            raise InputError(
                f"the weights of {self.files.source} lack the {len(self.strides)} stages of its kind."
            )
        layers = [self._conv("conv_stem", "stem", 2)]
        for stage, strides in enumerate(self.strides):
            for number in range(self.count(f"blocks.{stage}.{{}}.")):
                layers.append(self._block(stage, number, 1 if number else strides))
        return layers + self.top()

    def top(self) -> Layers:
        return [self._conv("conv_head", "top")]

    def stages(self) -> Sequence[str]:
        ends = [stage for stage, after in enumerate([*self.strides[1:], 2]) if after == 2][-4:]
        return [f"blocks_{stage}_{self.count(f'blocks.{stage}.{{}}.') - 1}" for stage in ends]

    def _window(self, key: str, strides: int) -> dict[str, Any]:
        """Those that were ported from TensorFlow have its padding and epsilon."""
        size, is_ported = self.shape(f"{key}.weight")[-1], self.kind.startswith("timm/tf_")
        padding, epsilon = ("same", 1e-3) if is_ported else (size // 2, 1e-5)
        return {"kernel_size": size, "strides": strides, "padding": padding, "epsilon": epsilon}

    def _conv(self, key: str, name: str, strides: int = 1) -> dict[str, Any]:
        options = {"filters": self.shape(f"{key}.weight")[0], "activation": self.activation, "name": name}
        return {"efficientnet.conv": options | self._window(key, strides)}

    def _block(self, stage: int, number: int, strides: int) -> dict[str, Any]:
        key, name, stored = f"blocks.{stage}.{number}", f"blocks_{stage}_{number}", self.files.tensors.shapes
        if f"{key}.conv.weight" in stored:
            return self._conv(f"{key}.conv", name)
        options = self._window(f"{key}.conv_dw", strides) | {
            "activation": self.activation_in(stage),
            "name": name,
        }
        if (squeeze := f"{key}.se.conv_reduce.weight") in stored:
            gate = {"units": self.shape(squeeze)[0], "activation": self.gate[0], "gate": self.gate[1]}
            options["excite"] = {"efficientnet.excite": gate | {"name": "se"}}
        first = self.shape(f"{key}.conv_pw.weight")[0]
        if f"{key}.conv_pwl.weight" not in stored:
            return {"efficientnet.separable": options | {"filters": first}}
        return {
            "efficientnet.inverted": options
            | {"width": first, "filters": self.shape(f"{key}.conv_pwl.weight")[0]}
        }


class MobileNetV3(EfficientNet):
    title, kinds = "timm's MobileNetV3", r"timm/(tf_)?mobilenetv3_(small|large)_\d+"
    activation, gate, spare = "hard_swish", ("relu", "hard_sigmoid"), "conv_head|classifier"

    @property
    def strides(self) -> Sequence[int]:
        return (2, 2, 2, 1, 2, 1) if "small" in self.kind else (1, 2, 2, 2, 1, 2, 1)

    def activation_in(self, stage: int) -> str:
        return "relu" if stage < (2 if "small" in self.kind else 3) else self.activation

    def top(self) -> Layers:
        return []

    def head(self, classes: int) -> Layers:
        widen = dense(self.shape("conv_head.weight")[0], "conv_head", self.activation)
        return ["global_avg_pool", widen, dense(classes, "classifier")]
