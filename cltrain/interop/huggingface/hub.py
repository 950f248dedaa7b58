"""A model's files, in a folder or by name from the Hugging Face Hub. Each is downloaded only once."""

import json
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from cltrain.errors import InputError, RunError
from cltrain.formats import reading
from cltrain.interop.huggingface.tensors import TensorFiles

FILE, INDEX, SETTINGS = "model.safetensors", "model.safetensors.index.json", "config.json"
_ASKING_SECONDS = 5
_log = logging.getLogger(__name__)


class Settings(BaseModel):
    """What we read of one of a model's JSON files."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=(), validate_by_name=True)


Read = TypeVar("Read", bound=Settings)


class _Index(Settings):
    weight_map: dict[str, str]


class Repository:
    """`source` is a folder, a file of weights, `NAME` or `NAME@REVISION`."""

    def __init__(self, source: Path | str):
        self.source = source
        self._name, _, revision = str(source).partition("@")
        self.revision = revision or None
        """Once a file from the Hub has been found, its commit, which all others then come from."""

    @property
    def pinned(self) -> str:
        return f"{self._name}@{self.revision}" if isinstance(self.source, str) else str(self.source)

    def cached(self, *names: str) -> Path | None:
        """The first of these files that is on this machine."""
        if isinstance(self.source, Path):
            folder = self.source if os.path.isdir(self.source) else self.source.parent  # noqa: PTH112
            return next((folder / name for name in names if os.path.isfile(folder / name)), None)  # noqa: PTH113
        from huggingface_hub import try_to_load_from_cache

        for name in names:
            try:
                found = try_to_load_from_cache(self._name, name, revision=self.revision)
            except ValueError:  # No model can have this name.
                return None
            if isinstance(found, str):
                return self._noted(Path(found), name)
        return None

    def find(self, *names: str) -> Path | None:
        """The first of these files that the model has. Raises a RunError if the Hub cannot be asked."""
        if (found := self.cached(*names)) or isinstance(self.source, Path):
            return found
        return next(filter(None, map(self._download, names)), None)

    def require(self, *names: str) -> Path:
        if found := self.find(*names):
            return found
        if isinstance(self.source, str):
            raise InputError(
                f"there is no such file or folder here, and the Hugging Face Hub offers no {names[0]} under "
                f"the name '{self.source}'. Check the spelling. A private or gated model needs a token in "
                "HF_TOKEN." + " Pickled weights, such as pytorch_model.bin, are never read." * (FILE in names)
            )
        if names[0] == FILE and (pickle := self.cached("pytorch_model.bin")):
            return pickle  # Opening it tells why it is refused.
        raise InputError(f"expected a model's folder with its {names[0]}, found none in {self.source}.")

    def optional(self, name: str) -> Any:
        """A JSON file's content, or None if the model has no such file."""
        try:
            return (path := self.find(name)) and read_json(path)
        except RunError:
            _log.warning("the Hub cannot be reached, so %s is taken to have no %s.", self.source, name)
            return None

    @cached_property
    def config(self) -> Any:
        return read_json(self.require(SETTINGS))

    def settings(self, kind: type[Read], name: str = SETTINGS) -> Read:
        return self.parse(kind, name, self.config if name == SETTINGS else self.optional(name) or {})

    def parse(self, kind: type[Read], name: str, content: Any) -> Read:
        try:
            return kind.model_validate(content)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = f"its '{error['loc'][0]}'" if error["loc"] else "it"
            fault = "is missing" if error["type"] == "missing" else f"is {error['input']!r:.60}"
            raise InputError(
                f"cannot use the {name} of {self.source}: {key} {fault}. {error['msg']}."
            ) from None

    @property
    def has_weights(self) -> bool:
        """Whether they can be read without a download."""
        return isinstance(self.source, Path) or self.cached(FILE, INDEX) is not None

    @cached_property
    def tensors(self) -> TensorFiles:
        if isinstance(self.source, Path) and not os.path.isdir(self.source):  # noqa: PTH112
            return TensorFiles([self.source])
        if not self.has_weights:
            _log.info("Fetching %s from the Hugging Face Hub", self.source)
        if (file := self.require(FILE, INDEX)).name != INDEX:
            return TensorFiles([file])
        shards = self.parse(_Index, INDEX, read_json(file)).weight_map.values()
        return TensorFiles([self.require(Path(name).name) for name in dict.fromkeys(shards)])

    def _noted(self, path: Path, name: str) -> Path:
        self.revision = path.parents[name.count("/")].name
        return path

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import constants, hf_hub_download

        try:
            return self._noted(Path(hf_hub_download(self._name, name, revision=self.revision)), name)
        except Exception as error:  # What a failed transfer raises depends on the client's version.
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            refused = any(getattr(each, "status_code", None) in (401, 403, 404) for each in responses)
            if refused or type(error).__name__ == "HFValidationError":
                return None
            reason = getattr(error, "strerror", None) or "the Hub cannot be reached"
            reason += ", since HF_HUB_OFFLINE is set" * bool(constants.HF_HUB_OFFLINE)
            raise RunError(
                f"cannot download {self.source}: {reason}, and its {name} is not in the cache.\n"
                "  Try again with a network, or fetch its files elsewhere and give their folder instead."
            ) from error


def read_json(path: Path) -> Any:
    with reading(path):
        try:
            return json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON. Copy it again.") from None


def can_fetch(name: str) -> bool:
    """Asks the Hub, briefly, unless the weights are here."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if Repository(name).has_weights:
        return True
    try:
        return bool(get_hf_file_metadata(hf_hub_url(name, FILE), timeout=_ASKING_SECONDS))
    except Exception:  # As for a download.
        return False
