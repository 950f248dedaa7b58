"""The JSON Schema of a whole config."""

from typing import get_args

from cltrain.experiment.config import Experiment
from cltrain.experiment.sweep_section import SweepSection
from cltrain.nn.layer import Layer, Layers, Placement
from cltrain.nn.stock import Stock, architectures
from cltrain.spec.plugins import load_plugins
from cltrain.spec.schema import ONE_KEY, Json, SchemaWriter, any_of, any_spelling, by_name, reference

LAYER_LISTS = {get_args(Layers)[1]: reference("layers")}


def config_schema() -> Json:
    """Covers the installed plug-ins too. It checks forms, names and ranges; shapes are for `check`."""
    load_plugins()
    definitions: Json = {}
    in_layers = SchemaWriter(definitions, LAYER_LISTS, expressions=True)
    placement = in_layers.options(Placement)
    definitions["model.stock"] = by_name(
        {x.name: (_argument(x, placement), x.about) for x in architectures().values()}
    )
    layer = any_of([in_layers.component(Layer), reference("model.stock"), reference("expression")])
    entry = any_of([layer, _block_use(placement)])
    definitions["layers"] = {"type": "array", "items": entry, "minItems": 1}

    config = SchemaWriter(definitions, LAYER_LISTS).options(Experiment)
    extends = {"type": "string", "description": "A config to start from. Maps merge, and lists replace."}
    config["properties"] = {"extends": extends, **config["properties"]}
    sweep = any_of([SchemaWriter(definitions, {}).options(SweepSection), {"type": "null"}])
    config["properties"]["sweep"] |= sweep
    blocks = config["properties"]["blocks"]
    blocks["additionalProperties"] = any_of([blocks["additionalProperties"], reference("layers")])
    standing_alone = {
        "required": ["data", "model"],
        "properties": {"data": {"required": ["source"]}},
        "if": {"required": ["blocks"]},
        "else": {"properties": {"model": {"items": layer}}},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cltrain config",
        **config,
        "if": {"required": ["extends"]},
        "else": standing_alone,
        "definitions": definitions,
    }


def stock_options(stock: Stock) -> dict[str, Json]:
    model: Json = {"type": ["string", "null"]}
    numbers = {"anyOf": [{"type": "number"}, reference("expression")]}
    forms = {"weights": model} if stock.block.pretrained else {}
    for name, default in stock.block.params.items():
        forms[name] = (model if name in stock.block.cases else numbers) | {"default": default}
    return {name: form | {"description": stock.meanings[name]} for name, form in forms.items()}


def _argument(stock: Stock, placement: Json) -> Json:
    own = stock_options(stock)
    options = placement | {"properties": own | placement["properties"]}
    return any_of([options, {"type": "null"}, *list(own.values())[:1]])


def _block_use(placement: Json) -> Json:
    """A schema cannot read the names of a config's blocks, so any name that is no layer's may be one."""
    name = {"type": "string", "not": {"pattern": any_spelling(Layer.registered())}}
    argument = {"properties": placement["properties"]}
    return any_of([name, ONE_KEY | {"propertyNames": name, "additionalProperties": argument}])
