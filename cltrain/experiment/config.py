"""A whole config, read and validated."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from cltrain.data.sources import BaseSource
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.train_section import TrainSection
from cltrain.interop.huggingface.layer import PretrainedModel  # noqa: F401  (registers it)
from cltrain.interop.onnx import layer  # noqa: F401  (registers it)
from cltrain.nn import Loss, Metric
from cltrain.nn.blocks import Block
from cltrain.nn.building.outline import Outline
from cltrain.nn.building.tree import OUTPUT
from cltrain.nn.layer import Layers
from cltrain.nn.stock import find_stock
from cltrain.optim.optimizers import AdamW, Optimizer
from cltrain.optim.schedulers import Constant, Scheduler
from cltrain.spec.examples import refuse_uncopied_example
from cltrain.spec.merging import as_config, read_extended
from cltrain.spec.options import Also, Fitted, Options
from cltrain.spec.overrides import Override
from cltrain.spec.plugins import load_plugins
from cltrain.spec.problems import ConfigError, Place, Problem, describe, suggest
from cltrain.spec.reader import read_text
from cltrain.spec.values import Map, plain, with_leaves
from cltrain.spec.writer import write_text
from cltrain.tasks import Task

Overrides = Sequence[str] | Mapping[str, Any]
AmpChoice = Literal["auto", "off", "bf16", "fp16"]
Config = TypeVar("Config", bound="ModelConfig")


def _amp_from_switch(value: Any) -> Any:
    return ("auto" if value else "off") if isinstance(value, bool) else value


def _one_or_more(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _each_once(metrics: list[Metric] | None) -> list[Metric] | None:
    labels = [metric.label for metric in metrics or []]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice. Keep one.")
    return metrics


class _Objectives(Options):
    loss: Annotated[list[Loss], Field(min_length=1), Also(Loss)] | None = None
    """What training minimises; a list is summed. By default it follows the task."""
    metrics: Annotated[list[Metric], Also(Metric)] | None = None
    """What is measured beside the loss. By default they follow the task."""

    _lists = field_validator("loss", "metrics", mode="before")(_one_or_more)
    _distinct = field_validator("metrics")(_each_once)


class OutputSection(_Objectives):
    """The options of one of a model's outputs. Those that it leaves out come from the top of the config."""

    task: Task | None = None
    """What the target means. By default it follows its values."""
    loss_weight: PositiveFloat = 1.0
    """The factor of this output's loss in the sum that training minimises."""


class ModelConfig(_Objectives):
    """A network and how its outputs are judged. That is all that a model from another program has."""

    name: str = "model"
    """Names the run folder. By default the config file's stem."""
    blocks: dict[str, Block] = Field(default_factory=dict)
    """Your own groups of layers, by name."""
    model: Layers
    """Layers and blocks, in order."""
    outputs: dict[str, OutputSection] = Field(default_factory=dict)
    """By target column, the `task`, `loss`, `metrics` and `loss_weight` of its head."""
    heads: Fitted[tuple[str, ...]] = ()
    """The columns that the layers' `target` options name."""

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        if not name.strip() or not name.isprintable() or set(name) & set('/\\:*?"<>|'):
            raise ValueError(f"expected a name that a folder can have, found {describe(name)}.")
        return name

    @classmethod
    def option_names(cls) -> list[str]:
        first = ("name", "seed", "device", "data", "blocks", "model", "loss", "metrics", "outputs")
        return sorted(super().option_names(), key=lambda name: (*first, name).index(name))

    def output_sections(self) -> dict[str, OutputSection]:
        """For each of the model's outputs, in order, with what the top of the config says filled in."""
        given = self.outputs if self.heads else dict(zip([OUTPUT], self.outputs.values(), strict=False))
        sections = {name: given.get(name, OutputSection()) for name in self.heads or [OUTPUT]}
        shared = {"loss": self.loss, "metrics": self.metrics, "task": self.shared_task}
        return {
            name: each.model_copy(update={k: v for k, v in shared.items() if getattr(each, k) is None})
            for name, each in sections.items()
        }

    @property
    def shared_task(self) -> Task | None:
        return None

    @property
    def masks_padding(self) -> bool:
        return True

    def with_layer_values(self, change: Callable[[Any], Any]) -> Self:
        """With each value in the model and the blocks changed."""
        blocks = {
            name: block.model_copy(
                update={
                    key: with_leaves(getattr(block, key), change) for key in ("params", "layers", "cases")
                }
            )
            for name, block in self.blocks.items()
        }
        return self.model_copy(update={"model": with_leaves(self.model, change), "blocks": blocks})

    def to_yaml(self) -> str:
        """A config that stands alone: `extends` and overrides applied, defaults written out."""
        config = self.to_config()
        if self.loss and len(self.loss) == 1:
            config["loss"] = config["loss"][0]
        return write_text({key: value for key, value in config.items() if value not in (None, {})})


class Experiment(ModelConfig):
    """A model with its data and its training."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides the initial weights, the splits, the order of samples and dropout."""
    device: str = "auto"
    """`auto`, `gpu`, `cpu`, `numpy`, an index from `cltrain devices`, or part of a name."""
    data: DataSection
    """The samples, and how they become batches."""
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

    hints: ClassVar = {
        "layers": "model",
        "dataset": "data",
        "criterion": "loss",
        "lr_scheduler": "scheduler",
        "extends": "Only a config file can extend another.",
        **dict.fromkeys(("lr", "learning_rate"), "It belongs to the optimizer: 'adamw: {lr: 1e-3}'."),
    }

    @property
    def shared_task(self) -> Task | None:
        return self.data.task

    @property
    def masks_padding(self) -> bool:
        return self.data.padding == "dynamic"

    def with_data_at(self, place: Callable[[Path], Path]) -> Self:
        data = self.data.model_copy(update={"source": self.data.source.with_paths(place)})
        return self.model_copy(update={"data": data})

    def with_stock_of(self, saved: "Experiment") -> Self:
        """With the stock blocks as they were when the other was saved."""
        stock = [
            name for name, block in self.blocks.items() if (it := find_stock(name)) and it.block is block
        ]
        own = {name: block for name, block in self.blocks.items() if name not in stock}
        kept = {name: block for name, block in saved.blocks.items() if name in stock or "." in name}
        return self.model_copy(update={"blocks": kept | own}) if stock else self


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
    problems: list[Problem] = []
    return validate_config(_with_overrides(_from_text(text, origin, problems), overrides, problems), problems)


def parse_stored(text: str, origin: str, folder: Path = Path()) -> ModelConfig:
    """A checkpoint's config: an experiment, unless the model came from another program."""
    problems: list[Problem] = []
    config = _from_text(text, origin, problems, folder)
    return _validated(Experiment if "data" in config else ModelConfig, config, problems)


def _from_text(text: str, origin: str, problems: list[Problem], folder: Path = Path()) -> Map:
    load_plugins()
    return as_config(read_text(text, Place(str(origin), 1, folder), problems), str(origin))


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
    return _validated(Experiment, config, list(found_earlier))


def _validated(kind: type[Config], config: Map, problems: list[Problem]) -> Config:
    inputs = None
    with suppress(ConfigError, LookupError, TypeError):  # Parsing the whole config tells of these.
        inputs = BaseSource.parse(config["data"]["source"]).input_names()
    outline = Outline(config.get("model"), config.get("blocks"), inputs)
    try:
        experiment = kind.parse(config).model_copy(update={"heads": tuple(outline.heads)})
        problems += _output_problems(experiment)
    except ConfigError as failure:
        problems += [problem.under("", config.place) for problem in failure.problems]
    problems += outline.problems
    if outline.gave_up:
        raise ConfigError(*problems)
    if problems:
        invalid = InvalidExperiment(*problems)
        with suppress(ConfigError):
            others = [key for key in config if key not in ("data", "blocks", "model")]
            remainder = Experiment.parse(config.without(*others))
            invalid.remainder = remainder.model_copy(update={"heads": tuple(outline.heads)})
        raise invalid
    if outline.files:
        experiment = experiment.with_layer_values(lambda value: outline.files.get(id(value), value))
    # A saved config holds the stock blocks that it uses, so a later release may edit them.
    return experiment.model_copy(update={"blocks": experiment.blocks | outline.stock})


def _output_problems(config: ModelConfig) -> Iterator[Problem]:
    source = config.data.source if isinstance(config, Experiment) else None
    columns = [*getattr(source, "target", ())]
    known = config.heads or (columns if len(columns) == 1 else [OUTPUT])
    for name, section in config.outputs.items():
        if name not in known:
            advice = suggest(name, known, "outputs")
            advice += " To give each target a head, end it with 'target: COLUMN'." * (
                len(columns) > len(known)
            )
            yield from section.error(f"the model has no output '{name}'. {advice}").problems
    for name in config.heads if source and len(config.heads) > 1 else ():
        if f"{name}_".startswith("val_"):
            message = f"the metrics of '{name}' would be taken for validation's, which start with val_."
            yield from config.error(f"{message} Spell it '{name.capitalize()}' here.", "model").problems


def apply_override(config: Map, override: Override) -> Map:
    outline = Outline(config.get("model"), config.get("blocks"))
    if override.keys[0] == "model" and len(override.keys) > 1 and override.keys[1] in outline.addresses:
        override = replace(override, keys=("model", *outline.addresses[override.keys[1]], *override.keys[2:]))
    return override.apply(config, Experiment, outline.spell_out)
