"""Dense layers, dropout, free parameters, and the options that all layers with a kernel share."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, where
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer, glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope, show_shape
from cltrain.nn.layers.activations import ActivationOption, activate

INFERRED = "Input sizes are inferred: remove it."
KERNEL_HINTS = {"bias": "use_bias", "input_shape": INFERRED} | dict.fromkeys(
    ("kernel_regularizer", "bias_regularizer"), "Use the optimizer's 'weight_decay'."
)

KernelInitializer = Annotated[Initializer, Field(description="How the kernel starts.")]
Rate = Annotated[float, Field(ge=0, lt=1)]
_DROP_HINTS = {"p": "rate", "drop_prob": "rate", "seed": "The top-level 'seed' decides all random numbers."}


class WithBias(Layer, abstract=True):
    use_bias: bool = True
    """Whether to add a learned `bias`."""
    bias_initializer: Initializer = zeros
    """How the bias starts."""

    @classmethod
    def option_names(cls) -> list[str]:
        """These are inherited, but are not what a lone value after the name means."""
        return sorted(super().option_names(), key=lambda name: "bias" in name or name in cls.common_options)

    def bias(self, scope: Scope, shape: Shape, name: str = "bias") -> Tensor | None:
        if not self.use_bias and self.bias_initializer != zeros:
            raise self.error(
                "with 'use_bias: false' there is no bias. Remove one of them.", "bias_initializer"
            )
        return scope.weight(name, shape, self.bias_initializer) if self.use_bias else None

    def add_bias(self, scope: Scope, y: Tensor) -> Tensor:
        return y if (bias := self.bias(scope, y.shape[-1:])) is None else y + bias


class Dense(WithBias):
    """x @ kernel + bias. Shape: (batch, ..., features) -> (batch, ..., units).

    The kernel is (features, units).
    """

    keeps_mask = True
    known_as = ("linear", "fully_connected", "fc", "inner_product")
    hints: ClassVar = KERNEL_HINTS | {"out_features": "units", "in_features": INFERRED, "input_dim": INFERRED}

    units: PositiveInt
    """The width of the output."""
    activation: ActivationOption = None
    kernel_initializer: KernelInitializer = glorot_uniform
    gated: bool = False
    """Whether the result is multiplied by x @ linear_kernel. With silu and no bias, that is SwiGLU."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        x = x if x.ndim > 1 else x[:, None]
        y = x @ scope.weight("kernel", (x.shape[-1], self.units), self.kernel_initializer)
        y = scope.with_mask(self.add_bias(scope, y), scope.optional_mask(x))
        y = activate(self.activation, scope, y)
        if self.gated:
            return y * (x @ scope.weight("linear_kernel", (x.shape[-1], self.units), self.kernel_initializer))
        return y


class Identity(Layer):
    """Gives its input back. With `name`, `input` or `target`, it labels a value or ends a head."""

    keeps_mask = True

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return x


class Parameter(Layer):
    """A learned `value`, the same for every sample. Shape: anything -> (batch, *shape).

    It replaces the running value: name it, and join it with `add`, `multiply` or `concat`.
    """

    known_as = ("param", "variable")

    shape: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    """Without the batch. By default, the input's."""
    initializer: Initializer = zeros
    """How the value starts."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        scope.mask(x)  # Nothing of x reaches the output, so its padding does not either.
        shape = (self.shape,) if isinstance(self.shape, int) else tuple(self.shape or x.shape[1:])
        return scope.weight("value", shape, self.initializer).broadcast_to((x.shape[0], *shape))


def drop(scope: Scope, x: Tensor, rate: float, shape: Shape | None = None) -> Tensor:
    """`shape` is that of the draws, which broadcast to x."""
    if not scope.training or not rate:
        return x
    survives = scope.uniform(shape or x.shape) >= scope.constant(rate)
    return where(survives, x * scope.constant(1 / (1 - rate)), 0)


def drop_samples(scope: Scope, x: Tensor, rate: float) -> Tensor:
    return drop(scope, x, rate, (x.shape[0], *(1,) * (x.ndim - 1)))


class Dropout(Layer):
    """In training, zeroes a random share of the values and scales up the rest to keep the mean."""

    keeps_mask = True
    hints: ClassVar = _DROP_HINTS

    rate: Rate
    """The share that is zeroed."""
    noise_shape: list[PositiveInt | None] | None = None
    """1 for each axis that is dropped as a whole, else null: [null, 1, 1, null] drops an image's channels."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        wanted = self.noise_shape or [None] * x.ndim
        pairs = list(zip(wanted, x.shape, strict=False))
        if len(wanted) != x.ndim or wanted[0] or any(n not in (None, 1, size) for n, size in pairs):
            raise ShapeError(
                f"expected a noise_shape with null for the batch, and null or 1 for each other axis "
                f"of {show_shape(x.shape)}"
            )
        return drop(scope, x, self.rate, tuple(n or size for n, size in pairs))


class DropPath(Layer):
    """In training, zeroes whole samples and scales up the rest. It goes last in a residual's layers."""

    keeps_mask = True
    known_as = ("stochastic_depth",)
    hints: ClassVar = _DROP_HINTS

    rate: Rate
    """The share of the samples that skip the branch."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return drop_samples(scope, x, self.rate)
