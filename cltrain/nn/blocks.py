"""Named lists of layers with parameters."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator, model_validator

from cltrain.nn.layer import Layers, Placement
from cltrain.spec.expressions import VARIABLE
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.values import Map, as_map

_RESERVED = (*Placement.model_fields, "outputs", "channels")


def _params(value: Any) -> Map:
    if not isinstance(value, dict):
        example = "{filters: 64}"
        raise ValueError(f"expected names with default values, such as {example}, found {describe(value)}.")
    return as_map(value)


class Block(Options):
    """A named list of layers, used as a layer is. One without params may be just the list."""

    params: Annotated[dict[str, Any], PlainValidator(_params)] = Map()
    """Default values by name. The layers read them as `$name`, and each use may set them."""
    layers: Layers
    """Layers and other blocks, in order."""

    def spell_out(self, argument: Any, place: Place | None) -> Map:
        """What follows the block's name in a use of it, as a map. A lone value sets the first param."""
        if argument is None or isinstance(argument, dict):
            return as_map(argument or {})
        if not self.params:
            raise ConfigError(Problem(f"the block has no params, found {describe(argument)}."))
        return Map(place).put(next(iter(self.params)), argument, place)

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        return {"layers": data} if isinstance(data, list) else data

    @model_validator(mode="after")
    def _check_params(self) -> Self:
        used, problems = set(VARIABLE.findall(repr([self.layers, self.params]))), []
        for name, place in as_map(self.params).places.items():
            if name in _RESERVED:
                problems.append(Problem(f"'{name}' has a meaning in every block. Rename the param.", place))
            elif name not in used:
                problems.append(Problem(f"no layer reads '${name}'. Use it, or remove the param.", place))
        if problems:
            raise ConfigError(*problems)
        return self
