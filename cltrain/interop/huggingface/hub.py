"""A model's weights and settings by name, from the Hugging Face Hub."""

import importlib.util
import json
import logging
from contextlib import suppress
from pathlib import Path

from cltrain.errors import InputError, RunError
from cltrain.nn.blocks import Pretrained
from cltrain.spec.problems import ConfigError

FILE, SETTINGS = "model.safetensors", "config.json"
INSTALL = "pip install 'cltrain[hub]'"
_ASKING_SECONDS = 5
_log = logging.getLogger(__name__)


def is_installed() -> bool:
    return importlib.util.find_spec("huggingface_hub") is not None


def lacks_client(name: str) -> str:
    return f"fetching {name} needs huggingface_hub. Run: {INSTALL}. Or give the path of its {FILE}."


def cached(name: str) -> Path | None:
    """The file, if it has been downloaded. This never uses the network."""
    if not is_installed():
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, FILE)
    except ValueError:  # No model can have this name.
        return None
    return Path(found) if isinstance(found, str) else None


def can_fetch(name: str) -> bool:
    """Asks the Hub, briefly, unless the file is here."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        return bool(cached(name) or get_hf_file_metadata(hf_hub_url(name, FILE), timeout=_ASKING_SECONDS))
    except Exception:  # As in `fetch`.
        return False


def fetch(name: str) -> Path:
    """The weights. The model's settings, if it has any, come to lie beside them."""
    if not is_installed():
        raise InputError(lacks_client(name))
    if path := cached(name):
        return path
    _log.info("Fetching %s from the Hugging Face Hub", name)
    with suppress(InputError):  # Before the weights, since having those means having all.
        _download(name, SETTINGS)
    return _download(name, FILE)


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # What a failed transfer raises depends on the client's version.
        raise _explained(name, error) from error


def _explained(name: str, error: Exception) -> InputError | RunError:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    refused = any(getattr(response, "status_code", None) in (401, 403, 404) for response in responses)
    if refused or type(error).__name__ == "HFValidationError":
        return InputError(
            f"there is no such file here, and the Hugging Face Hub offers no {FILE} under the name '{name}'. "
            "Check the spelling. A private or gated model needs a token in HF_TOKEN."
        )
    reason = getattr(error, "strerror", None) or "the Hub cannot be reached"
    return RunError(
        f"cannot download {name}: {reason}.\n"
        f"  Try again, or fetch its {FILE} elsewhere and give its path as 'weights'."
    )


def read_statistics(path: Path) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and deviation in timm's config.json; None if there is no such file, or it names neither."""
    if not path.is_file():
        return None
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise InputError(f"cannot read {path} as JSON. Copy it again, or remove it.") from None
    if isinstance(settings, dict):
        settings = settings.get("pretrained_cfg", settings)  # Older versions of timm do not nest them.
    if not isinstance(settings, dict) or settings.keys().isdisjoint(("mean", "std")):
        return None
    try:
        found = Pretrained.parse({key: settings.get(key) for key in ("mean", "std")})
    except ConfigError:
        raise InputError(
            f"{path}: expected three numbers as its 'mean', and three above 0 as 'std'."
        ) from None
    return found.mean, found.std
