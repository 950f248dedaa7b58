"""The normalisation that timm writes into a config.json beside a model's weights."""

import json
from pathlib import Path

from cltrain.errors import InputError
from cltrain.nn.blocks import Pretrained
from cltrain.spec.problems import ConfigError


def read_statistics(path: Path) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and the deviation; None if there is no such file, or it names neither."""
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
