"""A whole config, read and validated."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator

from cltrain.data.section import DataSection
from cltrain.experiment.train_section import TrainSection
from cltrain.interop.onnx import layer  # noqa: F401  (registers it)
from cltrain.nn import Loss, Metric
from cltrain.nn.blocks import Block
from cltrain.nn.building.outline import Outline
from cltrain.nn.kept import Kept
from cltrain.nn.layer import Layers
from cltrain.nn.stock import find_stock
from cltrain.optim.optimizers import AdamW, Optimizer
from cltrain.optim.schedulers import Constant, Scheduler
from cltrain.spec.examples import refuse_uncopied_example
from cltrain.spec.merging import as_config, read_extended
from cltrain.spec.options import Also, Options
from cltrain.spec.overrides import Override
from cltrain.spec.plugins import load_plugins
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.reader import read_text
from cltrain.spec.values import Map, plain, with_leaves
from cltrain.spec.writer import write_text

Overrides = Sequence[str] | Mapping[str, Any]
AmpChoice = Literal["auto", "off", "bf16", "fp16"]


def _amp_from_switch(value: Any) -> Any:
    return ("auto" if value else "off") if isinstance(value, bool) else value


class Experiment(Options):
    name: str = "model"
    """Names the run folder. By default the config file's stem."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides the initial weights, the splits, the order of samples and dropout."""
    device: str = "auto"
    """`auto`, `gpu`, `cpu`, `numpy`, an index from `cltrain devices`, or part of a name."""
    data: DataSection
    """The samples, and how they become batches."""
    blocks: dict[str, Block] = Field(default_factory=dict)
    """Your own groups of layers, by name."""
    model: Layers
    """Layers and blocks, in order."""
    loss: Annotated[list[Loss], Field(min_length=1), Also(Loss)] | None = None
    """What training minimises; a list is summed. By default it follows the kind of target."""
    metrics: Annotated[list[Metric], Also(Metric)] | None = None
    """What is measured beside the loss. By default they follow the kind of target."""
    optimizer: Optimizer = Field(default_factory=AdamW)
    """The rule that updates the weights."""
    scheduler: Scheduler = Field(default_factory=Constant)
    """How the learning rate changes over the run."""
    amp: Annotated[AmpChoice, BeforeValidator(_amp_from_switch), Also(bool)] = "auto"
    """Mixed precision. `auto`, or true, is bf16 where that is faster, and else `off`."""
    train: TrainSection = Field(default_factory=TrainSection)
    """How long to train, and which epoch is the best."""
    sweep: dict[str, Any] | None = None
    """What `cltrain sweep` tries: `trials`, `parameters` and `prune`. Training passes over it."""

    _kept: Kept = PrivateAttr(default_factory=Kept)

    hints: ClassVar = {
        "layers": "model",
        "dataset": "data",
        "criterion": "loss",
        "lr_scheduler": "scheduler",
        "extends": "Only a config file can extend another.",
        **dict.fromkeys(("lr", "learning_rate"), "It belongs to the optimizer: 'adamw: {lr: 1e-3}'."),
    }

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        if not name.strip() or not name.isprintable() or set(name) & set('/\\:*?"<>|'):
            raise ValueError(f"expected a name that a folder can have, found {describe(name)}.")
        return name

    @field_validator("loss", "metrics", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, list) else [value]

    @field_validator("metrics")
    @classmethod
    def _each_once(cls, metrics: list[Metric] | None) -> list[Metric] | None:
        labels = [metric.label for metric in metrics or []]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"'{repeated[0]}' is listed twice. Keep one.")
        return metrics

    def with_stock_of(self, saved: "Experiment") -> Self:
        """With the stock blocks as they were when the other was saved."""
        stock = [
            name for name, block in self.blocks.items() if (it := find_stock(name)) and it.block is block
        ]
        own = {name: block for name, block in self.blocks.items() if name not in stock}
        kept = {name: block for name, block in saved.blocks.items() if name in stock or "." in name}
        return self.model_copy(update={"blocks": kept | own}) if stock else self

    def with_layer_values(self, change: Callable[[Any], Any]) -> Self:
        """With each value in the model and the blocks changed."""
        blocks = {
            name: block.model_copy(
                update={key: with_leaves(getattr(block, key), change) for key in ("params", "layers")}
            )
            for name, block in self.blocks.items()
        }
        return self.model_copy(update={"model": with_leaves(self.model, change), "blocks": blocks})

    @property
    def kept(self) -> Kept:
        """What its layers have read from files, once it has been built or saved."""
        return self._kept

    def keeping(self, kept: Kept) -> Self:
        copy = self.model_copy()
        copy._kept = kept
        return copy

    def to_yaml(self) -> str:
        """A config that stands alone: `extends` and overrides applied, defaults written out."""
        config = self.to_config()
        if self.loss and len(self.loss) == 1:
            config["loss"] = config["loss"][0]
        return write_text({key: value for key, value in config.items() if value not in (None, {})})


class InvalidExperiment(ConfigError):
    remainder: Experiment | None = None
    """The data and model alone, if their sections can be read."""


def load_experiment(path: str | Path, overrides: Overrides = ()) -> Experiment:
    """Raises one ConfigError with every mistake that shows without the data."""
    problems: list[Problem] = []
    return validate_config(read_config(Path(path), overrides, problems), problems)


def read_config(path: Path, overrides: Overrides, problems: list[Problem]) -> Map:
    """The config as written, over those that it extends and with the overrides applied."""
    load_plugins()
    refuse_uncopied_example(path)
    config = read_extended(path, Experiment, problems)
    if "name" not in config:
        config.put("name", path.stem, None)
    return _with_overrides(config, overrides, problems)


def parse_experiment(text: str, origin: str = "config", overrides: Overrides = ()) -> Experiment:
    """As `load_experiment`, for YAML that is in no file. Errors name `origin`."""
    load_plugins()
    problems: list[Problem] = []
    config = as_config(read_text(text, Place(str(origin), 1), problems), str(origin))
    return validate_config(_with_overrides(config, overrides, problems), problems)


def _with_overrides(config: Map, overrides: Overrides, problems: list[Problem]) -> Map:
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(plain(value))}" for key, value in overrides.items()]
    for text in [overrides] if isinstance(overrides, str) else overrides:
        try:
            config = apply_override(config, Override.parse(text, problems))
        except ConfigError as failure:
            problems += failure.problems
    return config


def validate_config(config: Map, found_earlier: Sequence[Problem] = ()) -> Experiment:
    problems = list(found_earlier)
    try:
        experiment = Experiment.parse(config)
    except ConfigError as failure:
        problems += [problem.under("", config.place) for problem in failure.problems]
    outline = Outline(config.get("model"), config.get("blocks"))
    problems += outline.problems
    if outline.gave_up:
        raise ConfigError(*problems)
    if problems:
        invalid = InvalidExperiment(*problems)
        with suppress(ConfigError):
            others = [key for key in config if key not in ("data", "blocks", "model")]
            invalid.remainder = Experiment.parse(config.without(*others))
        raise invalid
    if outline.files:
        experiment = experiment.with_layer_values(lambda value: outline.files.get(id(value), value))
    # A saved config holds the stock blocks that it uses, so a later release may edit them.
    return experiment.model_copy(update={"blocks": experiment.blocks | outline.stock})


def apply_override(config: Map, override: Override) -> Map:
    outline = Outline(config.get("model"), config.get("blocks"))
    if override.keys[0] == "model" and len(override.keys) > 1 and override.keys[1] in outline.addresses:
        override = replace(override, keys=("model", *outline.addresses[override.keys[1]], *override.keys[2:]))
    return override.apply(config, Experiment, outline.spell_out)
