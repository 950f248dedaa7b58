"""`hf:NAME` and `hf:FOLDER` as a checkpoint, with the model's own head, labels and preprocessing."""

from pathlib import Path
from typing import Literal

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import InputDescription, Target
from cltrain.data.features import Imported, Text
from cltrain.data.schema import INPUT, Dialect, Schema
from cltrain.data.sources.corpus import corpus_schema
from cltrain.data.transforms import Normalize, ToFloat
from cltrain.errors import InputError
from cltrain.experiment.factory import build_pipeline
from cltrain.inference.imported.models import UNLABELLED, model_config
from cltrain.interop.huggingface.backbone import read_weights
from cltrain.interop.huggingface.families import family_of
from cltrain.interop.huggingface.families.base import Count, Family, Layers
from cltrain.interop.huggingface.families.decoders import Decoder
from cltrain.interop.huggingface.hub import SETTINGS, Repository, Settings
from cltrain.interop.huggingface.language import read_language
from cltrain.interop.huggingface.preprocessing import read_labels
from cltrain.interop.huggingface.tokenizer import read_tokenizer
from cltrain.nn.blocks import ARCHITECTURE, source_of
from cltrain.nn.building.tree import OUTPUT, Assets
from cltrain.spec.problems import ConfigError

PREFIX, TEXT, LABEL = "hf:", "text", "label"
_POOLS = {"cls": {"take": 0}, "mean": "global_avg_pool", "max": "global_max_pool"}


class _Head(Settings):
    architectures: list[str] | None = None
    num_labels: Count = 2
    num_classes: int = 0
    """timm's."""
    problem_type: str | None = None


class _Module(Settings):
    type: str
    path: str = ""


class _Modules(Settings):
    modules: list[_Module]


class _Pooling(Settings):
    pooling_mode: Literal["cls", "mean", "max"] | None = None
    pooling_mode_cls_token: bool = False
    pooling_mode_max_tokens: bool = False
    pooling_mode_mean_tokens: bool = False
    pooling_mode_mean_sqrt_len_tokens: Literal[False] = False
    pooling_mode_weightedmean_tokens: Literal[False] = False
    pooling_mode_lasttoken: Literal[False] = False


class _Sentences(Settings):
    max_seq_length: Count | None = None


def is_hub_model(model: Path) -> bool:
    return model.as_posix().startswith(PREFIX)


def open_hub_model(model: Path) -> Checkpoint:
    try:
        return _checkpoint(model, Repository(source_of(model.as_posix().removeprefix(PREFIX))))
    except ConfigError as error:  # Of a config that the user never wrote.
        raise InputError(f"{model}: {error.problems[0].message}") from None


def _checkpoint(model: Path, files: Repository) -> Checkpoint:
    family = family_of(files)
    classifier = ([], Target()) if isinstance(family, Decoder) else _classifier(family)
    modules = [] if classifier or not family.most_tokens else _sentence_modules(files)
    head, target = classifier or (_pooling(family, modules), Target(classes=UNLABELLED))
    architecture = family.architecture(head)
    if isinstance(family, Decoder):
        schema = corpus_schema(
            read_language(files, family.most_tokens), min(family.most_tokens, 1024), packed=True
        )
    elif length := family.most_tokens:
        own = files.settings(_Sentences, "sentence_bert_config.json").max_seq_length if modules else None
        schema = _text_schema(read_tokenizer(files), min(own or length, length), target)
    else:
        schema = _image_schema(family, target)
    name = model.with_name(f"{model.name.removeprefix(PREFIX).partition('@')[0] or 'model'}.h5")
    layers = [{"pretrained": {"weights": files.pinned.replace("$", "_"), "name": "body"}}]
    config = model_config(name, layers, **({} if classifier else {"loss": "info_nce"}))  # It compares angles.
    assets = Assets({f"body/{ARCHITECTURE}": architecture.model_dump_json().encode()}, sealed=True)
    network = build_pipeline(config, schema, assets).network
    return Checkpoint(config, schema, read_weights(network.backbones[0], network.shapes), assets)


def _classifier(family: Family) -> tuple[Layers, Target] | None:
    """None for a model with no head, or only that of its pretraining."""
    files = family.files
    about = files.settings(_Head)
    task = (about.architectures or [""])[0].partition("For")[2]
    if about.num_classes < 1 and task in ("", "MaskedLM", "PreTraining", "MaskedImageModeling"):
        return None
    if task not in ("", "SequenceClassification", "ImageClassification"):
        raise InputError(
            f"{files.source} has a head for {task}, and only classifiers and embedders run as they are. "
            "A config can use its body, with the layer 'pretrained'."
        )
    numbers = map(str, range(min(about.num_classes or about.num_labels, 2**20)))
    classes = tuple(read_labels(files.require(SETTINGS)) or numbers)
    head, shape = family.head(len(classes)), (len(classes),)
    if about.problem_type == "multi_label_classification":
        return head, Target(task="multi_label", classes=classes, target_shape=shape)
    if about.problem_type == "regression" or len(classes) == 1:
        return head, Target(
            task="regression", columns=classes if classes[1:] else ("score",), target_shape=shape
        )
    return head, Target(classes=classes)


def _sentence_modules(files: Repository) -> list[_Module]:
    """What sentence-transformers does after the transformer."""
    listed = {"modules": files.optional("modules.json") or []}
    return files.parse(_Modules, "modules.json", listed).modules[1:]


def _pooling(family: Family, modules: list[_Module]) -> Layers:
    files, layers = family.files, Layers()
    for module in modules:
        kind, modes = module.type.rpartition(".")[2], list[str]()
        if kind == "Pooling":
            files.require(name := f"{Path(module.path).name}/config.json")
            said = files.settings(_Pooling, name)
            flags = {
                mode: value
                for key, value in said
                for mode in _POOLS
                if f"_{mode}_" in key and "len" not in key
            }
            modes = [said.pooling_mode] if said.pooling_mode else [mode for mode in flags if flags[mode]]
        if kind != "Normalize" and len(modes) != 1:
            raise InputError(
                f"{files.source} ends in a module of sentence-transformers that cltrain lacks: {kind}."
            )
        layers.append(_POOLS[modes[0]] if modes else "l2_normalize")
    return layers or [_POOLS["cls" if family.has_class_token else "mean"]]


def _text_schema(tokenizer: str, length: int, target: Target) -> Schema:
    text = Text().for_model(tokenizer, length).model_copy(update={"shape": (length,)})
    dialect = Dialect(names=(TEXT, LABEL), has_header=True, delimiter=",", decimal=None, date_order=None)
    return Schema({TEXT: text}, {OUTPUT: target.model_copy(update={"table_columns": (LABEL,)})}, {}, dialect)


def _image_schema(family: Family, target: Target) -> Schema:
    """Like a trained model, it takes raw pixels, and has its normalisation inside."""
    scaling = family.scaling
    about = InputDescription(
        input_shape=(*(scaling.size or (224, 224)), 3), input_dtype="uint8", input_kind="image"
    )
    sizing = scaling.model_copy(update={"mean": (0.0,) * 3, "std": (1.0,) * 3})
    image = Imported().model_copy(update={"scaling": sizing}).described(about)
    transforms = ToFloat(scale=1 / 255), Normalize.parse(family.statistics)
    return Schema({INPUT: image}, {OUTPUT: target}, {INPUT: transforms})
