"""Activations: layers of their own, and values of the `activation` option."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from cltrain import engine
from cltrain.engine import Tensor
from cltrain.nn.layer import Layer, Scope


class Activation(Layer, abstract=True):
    pass


class Relu(Activation):
    """max(x, 0)."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return engine.relu(x)


class Silu(Activation):
    """x * sigmoid(x)."""

    known_as = ("swish",)

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return x * engine.sigmoid(x)


class Softmax(Activation):
    """Probabilities along the last axis. After a final softmax, `cross_entropy` reads its input."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return engine.softmax(x)


def _none_if_linear(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("linear", "none") else value


def _unplaced(activation: Activation | None) -> Activation | None:
    if activation and (given := activation.model_fields_set & set(activation.common_options)):
        raise ValueError(f"'{min(given)}' needs a layer of its own. Put the activation on the next line.")
    return activation


ActivationOption = Annotated[Activation | None, BeforeValidator(_none_if_linear), AfterValidator(_unplaced)]


def activate(activation: Activation | None, scope: Scope, x: Tensor) -> Tensor:
    return activation.build(scope, x) if activation else x
