"""Dense layers, free parameters, and the options that all layers with a kernel share."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor
from cltrain.nn.initializers import Initializer, glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.layers.activations import ActivationOption, activate

INFERRED = "Input sizes are inferred: remove it."
KERNEL_HINTS = {"bias": "use_bias", "input_shape": INFERRED} | dict.fromkeys(
    ("kernel_regularizer", "bias_regularizer"), "Use the optimizer's 'weight_decay'."
)

UseBias = Annotated[bool, Field(description="Whether to add a learned `bias`.")]
KernelInitializer = Annotated[Initializer, Field(description="How the kernel starts.")]
BiasInitializer = Annotated[Initializer, Field(description="How the bias starts.")]


def add_bias(layer: Layer, scope: Scope, y: Tensor) -> Tensor:
    """Honours a layer's `use_bias` and `bias_initializer`."""
    initializer = bias_initializer_of(layer)
    return y + scope.weight("bias", y.shape[-1:], initializer) if initializer else y


def bias_initializer_of(layer: Layer) -> Initializer | None:
    options = dict(layer)
    if not options["use_bias"] and options["bias_initializer"] != zeros:
        raise layer.error("with 'use_bias: false' there is no bias. Remove one of them.", "bias_initializer")
    return options["bias_initializer"] if options["use_bias"] else None


class Dense(Layer):
    """x @ kernel + bias. Shape: (batch, ..., features) -> (batch, ..., units).

    The kernel is (features, units).
    """

    keeps_mask = True
    known_as = ("linear", "fully_connected", "fc", "inner_product")
    hints: ClassVar = KERNEL_HINTS | {"out_features": "units", "in_features": INFERRED, "input_dim": INFERRED}

    units: PositiveInt
    """The width of the output."""
    activation: ActivationOption = None
    use_bias: UseBias = True
    kernel_initializer: KernelInitializer = glorot_uniform
    bias_initializer: BiasInitializer = zeros

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        x = x if x.ndim > 1 else x[:, None]
        y = x @ scope.weight("kernel", (x.shape[-1], self.units), self.kernel_initializer)
        return activate(
            self.activation, scope, scope.with_mask(add_bias(self, scope, y), scope.optional_mask(x))
        )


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
