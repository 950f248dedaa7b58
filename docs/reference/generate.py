"""Writes the reference pages from the specs: `python -m docs.reference.generate`."""

import json
from pathlib import Path
from typing import Any

from cltrain.data.features import Feature
from cltrain.experiment.config import Experiment, OutputSection
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.json_schema import LAYER_LISTS, stock_options
from cltrain.experiment.train_section import EarlyStopping, TrainSection
from cltrain.nn.blocks import Block, Pretrained
from cltrain.nn.stock import architectures
from cltrain.optim.optimizers import Group
from cltrain.spec.component import Component, all_components
from cltrain.spec.options import Options
from cltrain.spec.schema import Json, SchemaWriter, description

FOLDER = Path(__file__).parent
NOTICE = "<!-- Generated from the source by `python -m docs.reference.generate`. Do not edit. -->"
SECTIONS: dict[str, type[Options]] = {
    "Top level": Experiment,
    "data": DataSection,
    "blocks": Block,
    "blocks.pretrained": Pretrained,
    "outputs": OutputSection,
    "optimizer.groups": Group,
    "train": TrainSection,
    "train.early_stopping": EarlyStopping,
}
WORDS = {"boolean": "true or false", "integer": "integer", "number": "number", "object": "map"}
LIMITS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def plural(kind: str) -> str:
    return kind + ("es" if kind.endswith("s") else "s")


def as_yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def takes(schema: Json, inner: bool = False) -> str:
    """A schema in a few words."""
    limits = ", ".join(f"{sign} {schema[key]:.10g}" for key, sign in LIMITS.items() if key in schema)
    if choices := schema.get("anyOf") or schema.get("allOf"):
        words = list(dict.fromkeys(filter(None, (takes(choice, inner) for choice in choices))))
        text = f"({' or '.join(words)})" if inner and len(words) > 1 else " or ".join(words)
    elif "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2].lower()
        text = {"layers": "list of layers", "basesource": "source"}.get(name, name)
    elif "enum" in schema:
        text = ", ".join(f"`{as_yaml(choice)}`" for choice in schema["enum"] if not str(choice).isupper())
    elif schema.get("type") == "array" and isinstance(schema["items"], list):
        items = [takes(item, True) for item in schema["items"]]
        text = f"list of {len(items)} x {items[0]}" if len(set(items)) == 1 else f"[{', '.join(items)}]"
    elif schema.get("type") == "array":
        text = f"list of {takes(schema['items'], True)}"
    elif isinstance(schema.get("type"), list):
        text = "text"
    else:
        text = "" if schema.get("type") == "null" else WORDS.get(schema.get("type", ""), "anything")
    return f"{text} {limits}".strip()


def table(cls: type[Options], names: list[str]) -> list[str]:
    if not names:
        return []
    properties = SchemaWriter({}, LAYER_LISTS).options(cls)["properties"]
    lines = ["| option | takes | default | meaning |", "|---|---|---|---|"]
    for name in names:
        schema = properties[name]
        default = f"`{as_yaml(schema['default'])}`" if schema.get("default", {}) != {} else ""
        spellings = [name, *(alias for alias, meant in cls.aliases.items() if meant == name)]
        cells = [
            ", ".join(f"`{each}`" for each in spellings),
            takes(schema),
            "required" if cls.model_fields[name].is_required() else default,
            schema.get("description", "").replace("\n\n", " "),
        ]
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return ["\n".join(lines)]


def kind_page(kind: str, components: list[type[Component]]) -> list[str]:
    base = next(each for each in components[0].__mro__ if "kind" in vars(each))
    assert issubclass(base, Component)
    parts = [f"# {plural(kind).capitalize()}"]
    parts.append(", ".join(f"[`{each.type_name}`](#{each.type_name})" for each in components))
    if base.common_options:
        parts += [f"Every {kind} takes:", *table(base, list(base.common_options))]
    for each in components:
        own = [name for name in each.option_names() if name not in each.common_options]
        parts += [f"## {each.type_name}", description(each), *table(each, own)]
    return parts


def architectures_page() -> list[str]:
    parts = ["# Architectures", ", ".join(f"[`{name}`](#{name})" for name in architectures())]
    parts.append("Each is used as a layer is, and takes the [options of every layer](layers.md) too.")
    for name, stock in architectures().items():
        rows = [
            f"| `{option}` | `{as_yaml(each.get('default'))}` | {each['description']} |"
            for option, each in stock_options(stock).items()
        ]
        heading = ["| option | default | meaning |", "|---|---|---|"] if rows else []
        parts += [f"## {name}", stock.about, "\n".join([*heading, *rows])]
    return parts


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    kinds: dict[str, list[type[Component]]] = {}
    for each in sorted(all_components(), key=lambda each: (each.kind, each.type_name)):
        is_internal = issubclass(each, Feature) and each.cell_type is None  # No config can name these.
        if each.__module__.startswith("cltrain.") and not is_internal:
            kinds.setdefault(each.kind, []).append(each)
    parts = {f"{plural(kind)}.md": kind_page(kind, components) for kind, components in kinds.items()}
    parts["architectures.md"] = architectures_page()
    parts["README.md"] = [
        "# Reference",
        "A component is written as `name`, `name: value` or `name: {options}`. A lone value sets the first "
        "option of its table.",
        ", ".join(f"[{plural(kind).capitalize()}]({plural(kind)}.md)" for kind in ("architecture", *kinds)),
    ]
    for title, section in SECTIONS.items():
        parts["README.md"] += [f"## {title}", description(section), *table(section, section.option_names())]
    return {name: "\n\n".join(filter(None, [NOTICE, *page])) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for stale in FOLDER.glob("*.md"):
        stale.unlink()
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
