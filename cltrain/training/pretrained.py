"""Transforms and tokenizers that give earlier weights their inputs as they learned them."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription
from cltrain.data.features.imported import Imported
from cltrain.data.features.text import Text
from cltrain.data.features.tokens import language_of
from cltrain.data.rows import value_range
from cltrain.data.schema import Schema
from cltrain.data.transforms import Normalize, ToFloat, Transform, fit_transforms, transformed
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.dataset import FitTransforms, measured_transforms
from cltrain.interop.huggingface.backbone import as_published, files_of, is_local
from cltrain.interop.huggingface.language import Language, read_language
from cltrain.interop.huggingface.preprocessing import Scaling, read_scaling
from cltrain.interop.huggingface.tokenizer import read_tokenizer
from cltrain.nn.blocks import Architecture, Backbone
from cltrain.nn.building.outline import Outline
from cltrain.nn.building.tree import Assets
from cltrain.spec.problems import ConfigError

Transforms = Sequence[Transform]
_log = logging.getLogger(__name__)
_OVERSHOOT = 0.25  # Resampling takes pixels a little past black and white.
_DIMMEST_WHITE = 16  # Of 255.


class Pretraining:
    """A run's backbones before its data is read. Those that an `earlier` model has need no files."""

    def __init__(self, experiment: Experiment, earlier: Checkpoint | None, is_resumed: bool, download: bool):
        """Without `download`, a block's weights that are not here are taken to have its own normalisation."""
        self._earlier, self._written = earlier, Outline(experiment.model, experiment.blocks).backbones
        stored = earlier.assets.contents if earlier else {}
        self.assets = Assets(dict(stored) if is_resumed else {})
        for each in self._written:
            if not _is_same_model(each, stored.get(each.asset)):
                self.assets.contents.pop(each.asset, None)
            else:
                self.assets.contents[each.asset] = stored[each.asset]
        self._kept = set(self.assets.contents)
        self._backbones = [self._as_it_learned(each, download) for each in self._written]

    def _as_it_learned(self, backbone: Backbone, download: bool) -> Backbone:
        """With the normalisation of whichever weights it will get: an earlier model's, or else its file's."""
        if backbone.layer:
            with files_of(backbone) if backbone.asset not in self._kept else nullcontext():
                backbone = backbone.described(self.assets.get)
        if (earlier := self._earlier) and any(name.startswith(backbone.prefix) for name in earlier.weights):
            transforms = earlier.schema.transforms
            statistics = _pixel_statistics(
                transforms.get(backbone.reads or "") or next(iter(transforms.values()), ())
            )
            return backbone.with_statistics(*statistics) if statistics else backbone
        return as_published(backbone) if not backbone.layer and (download or is_local(backbone)) else backbone

    @property
    def transforms(self) -> FitTransforms | None:
        """None if no backbone reads images."""
        seeing = [each for each in self._backbones if each.pretrained]
        return partial(_transforms_of_pretraining, seeing) if seeing else None

    @property
    def language(self) -> Language | None:
        """For a corpus: that of an earlier model's weights, or else of the published model."""
        reading = next((x for x in self._backbones if x.architecture and x.architecture.language_head), None)
        known = language_of(self._earlier.schema.features) if self._earlier else None
        if reading is None or (known and reading.asset in self._kept):
            return known
        assert reading.architecture and reading.architecture.most_tokens
        with files_of(reading) as files:
            return read_language(files, reading.architecture.most_tokens)

    def with_tokenizers(self, schema: Schema) -> Schema:
        """Each text that a published model reads gets that model's tokenizer."""
        if language_of(features := dict(schema.features)):
            return schema
        texts = {name: each for name, each in features.items() if isinstance(each, Text)}
        for each in self._backbones:
            if not (each.architecture and (most_tokens := each.architecture.most_tokens)):
                continue
            name = each.reads if each.reads in texts else next(iter(features)) if len(features) == 1 else None
            if name is None or name not in texts:
                message = "it reads text. Give it a column of the type text, and name that as its 'input'."
                raise ConfigError(each.problem(message))
            tokenizer = self._tokenizer(each, name)
            if getattr(features[name], "tokenizer", "") not in ("", tokenizer):
                raise ConfigError(each.problem(f"another model reads '{name}' with another tokenizer."))
            try:
                features[name] = texts[name].for_model(tokenizer, most_tokens)
            except ValueError as failure:
                raise ConfigError(each.problem(str(failure))) from None
        return replace(schema, features=features)

    def _tokenizer(self, backbone: Backbone, column: str) -> str:
        if self._earlier and backbone.asset in self._kept:
            known = {k: x.tokenizer for k, x in self._earlier.schema.features.items() if isinstance(x, Text)}
            if found := known.get(column) or (len(known) == 1 and next(iter(known.values()))):
                return found
        with files_of(backbone) as files:
            return read_tokenizer(files)

    def pinned(self, experiment: Experiment) -> Experiment:
        """With the commit after each name on the Hub, so that the config gives the same model again."""
        pairs = zip(self._written, self._backbones, strict=True)
        pins = {old.source: new.source for old, new in pairs if old.source != new.source}
        return (
            experiment.with_layer_values(lambda x: pins.get(x, x) if isinstance(x, str) else x)
            if pins
            else experiment
        )


def _is_same_model(backbone: Backbone, stored: bytes | None) -> bool:
    """A folder may have moved or be gone, and then reads as a name. A branch may have moved on."""
    with suppress(ValueError):
        source, (name, _, revision) = (
            Architecture.model_validate_json(stored or b"").source,
            str(backbone.source).partition("@"),
        )
        if Path(source).is_absolute():
            return Path(source).name == Path(backbone.source).name
        return source == backbone.source or (source.startswith(f"{name}@") and len(revision) != 40)
    return False


def _transforms_of_pretraining(
    backbones: Sequence[Backbone], name: str, section: DataSection, about: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    """Pixels from 0 to 1, and then the weights' normalisation, whichever of the two the config lists."""
    backbones = [each for each in backbones if each.reads == name] or backbones
    first, listed = backbones[0], section.transforms or []
    normalize, *others = (
        Normalize(mean=x.pretrained.mean, std=x.pretrained.std) for x in backbones if x.pretrained
    )
    for backbone, other in zip(backbones[1:], others, strict=True):
        if other != normalize:
            raise ConfigError(
                backbone.problem(f"they need another normalisation than those of {first.path}.")
            )
    if len(about.input_shape) != 3 or not _fits(normalize, about):
        message = f"their normalisation is not applied, since the samples are {about.input_shape}."
        _log.warning("%s", first.problem(f"{message} It is for colour or grey images."))
        return measured_transforms(name, section, about, inputs)
    scales = [each.scale for each in listed if isinstance(each, ToFloat) and each.scale]
    scale = scales[0] if scales else _unit_scale(about, inputs)
    wanted = [ToFloat(scale=scale or 1), normalize]
    if any(isinstance(each, Normalize) and (each.mean, each.std) != (None, None) for each in listed):
        chosen = _filled(listed, wanted)
        wanted = wanted if scale else [*chosen]
        chosen, wanted = ([_in_colour(each, about) for each in both] for both in (chosen, wanted))
    else:
        chosen = [wanted[0], *(t for t in listed if not isinstance(t, ToFloat | Normalize)), normalize]
        if not scale:  # Measurements, or pixels that are normalised already.
            low, high = value_range(inputs)
            _log.info("For the pretrained weights, %.3g is taken for black and %.3g for white.", low, high)
            chosen[0] = wanted[0] = Normalize(mean=low, std=high - low or 1)
    return _fitted(chosen, wanted, section, about, inputs, str(first.source))


def _pixel_statistics(transforms: Transforms) -> tuple[list[float], list[float]] | None:
    """The mean and deviation of colours from 0 to 1, if the transforms end by normalising those."""
    last = transforms[-1] if any(isinstance(each, ToFloat) for each in transforms) else None
    if not isinstance(last, Normalize) or _channels(last) not in (1, 3):
        return None
    mean, std = (np.resize(np.asarray(each), 3).tolist() for each in (last.mean, last.std))
    return (mean, std) if all(0 < each < 1 for each in mean) else None


def transforms_of_origin(
    origin: Checkpoint, name: str, section: DataSection, about: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    """Those of the model that `init_from` names, as far as the config leaves them open."""
    own = name if name in origin.schema.inputs else next(iter(origin.schema.transformable), None)
    wanted, feature = list(origin.schema.transforms.get(own or "", ())), origin.schema.features.get(own or "")
    if isinstance(feature, Imported) and not wanted:
        return _transforms_of_import(feature.scaling, name, section, about, inputs)
    if not all(_fits(each, about) for each in wanted if isinstance(each, Normalize)):
        return measured_transforms(name, section, about, inputs)
    if origin.schema.describe(own).input_dtype != about.input_dtype:
        wanted = [ToFloat() if isinstance(each, ToFloat) else each for each in wanted]
    chosen = wanted if section.transforms is None else _filled(section.transforms, wanted)
    return _fitted(chosen, wanted, section, about, inputs, "train.init_from")


def transforms_of_onnx(experiment: Experiment) -> FitTransforms | None:
    """Those that an `onnx` layer's file needs, if the config lists none and the file or its settings tell."""
    values: list[Any] = []
    experiment.with_layer_values(values.append)
    path = next((x for x in values if isinstance(x, Path) and x.suffix.lower() == ".onnx"), None)
    if experiment.data.transforms is not None or path is None or not path.is_file():
        return None
    from cltrain.interop.onnx.importer.files import load_model

    with suppress(InputError):  # The layer reports a faulty file, at its line.
        if load_model(path).producer_name == "cltrain":
            return lambda *_: ()  # Its transforms are inside it.
    scaling = read_scaling(path)
    return partial(_transforms_of_import, scaling) if scaling and not scaling.bgr else None


def _transforms_of_import(
    scaling: Scaling | None, name: str, section: DataSection, about: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    """Its file records none. Pixels are scaled as `predict` assumes, unless the config says how."""
    if section.transforms is None and about.input_dtype == "uint8" and scaling:
        mean, std = (tuple(value / 255 for value in each) for each in (scaling.mean, scaling.std))
        if _fits(normalize := Normalize(mean=mean, std=std), about):
            message = f"the file of train.init_from records none, so pixels are {scaling.words}."
            message += " If it learned with others, list them."
            if scaling.words:
                _log.warning("%s", section.error(message, "transforms"))
            return fit_transforms([ToFloat(), normalize], about, inputs)
    return measured_transforms(name, section, about, inputs)


def _fits(normalize: Normalize, about: DataDescription) -> bool:
    return _channels(normalize) in (1, about.input_shape[-1]) or _colours(normalize, about)


def _colours(transform: Transform, about: DataDescription) -> bool:
    """Whether it makes three channels of a grey image's one."""
    return _is_grey(about) and isinstance(transform, Normalize) and _channels(transform) == 3


def _channels(normalize: Normalize) -> int:
    return len(normalize.mean) if isinstance(normalize.mean, tuple) else 1


def _is_grey(about: DataDescription) -> bool:
    return about.input_shape[2:] == (1,)


def _in_colour(transform: Transform, about: DataDescription) -> Transform:
    """A grey image's normalisation, repeated for three channels."""
    if not isinstance(transform, Normalize) or transform.mean is None or not _is_grey(about):
        return transform
    mean = np.ravel(transform.mean).tolist()
    return transform.model_copy(update={"mean": tuple(mean * 3 if len(mean) == 1 else mean)})


def _unit_scale(about: DataDescription, inputs: Array) -> float | None:
    """What brings white to 1; None if the inputs do not look like pixels."""
    if about.input_dtype == "uint8":
        return 1 / 255
    low, high = value_range(inputs)
    white = 255 if high >= _DIMMEST_WHITE else 1
    return 1 / white if -_OVERSHOOT * white <= low and high <= (1 + _OVERSHOOT) * white else None


def _filled(listed: Transforms, wanted: Transforms) -> list[Transform]:
    """The listed transforms, with the options that they leave out taken from the wanted of their kind."""
    unused, filled = list(wanted), []
    for each in listed:
        if twin := next((other for other in unused if type(other) is type(each)), None):
            unused.remove(twin)
            each = each.model_copy(update={key: getattr(twin, key) for key, value in each if value is None})
        filled.append(each)
    return filled


def _fitted(
    chosen: Transforms,
    wanted: Transforms,
    section: DataSection,
    about: DataDescription,
    inputs: Array,
    owner: str,
) -> tuple[Transform, ...]:
    if any(_colours(each, about) for each in wanted):
        chosen = [_in_colour(each, about) for each in chosen]
        about = about.model_copy(update={"input_shape": (*about.input_shape[:2], 3)})
    ours, theirs = (fit_transforms(each, about, inputs) for each in (chosen, wanted))
    samples = np.asarray(inputs[:4])
    if not np.allclose(transformed(ours, samples), transformed(theirs, samples), rtol=1e-3, atol=1e-2):
        message = f"the weights of {owner} learned with other ones. Remove the key to have those."
        _log.warning("%s", section.error(message, "transforms"))
    return ours
