"""The weights that stay frozen under adapters. A run saves them once, beside its checkpoints."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cltrain.engine.graph.dtypes import Array, exact_half
from cltrain.errors import InputError
from cltrain.files import replacing
from cltrain.formats import reading

BASE = "base.safetensors"


@dataclass(frozen=True)
class Base:
    weights: Mapping[str, Array]
    """In 16 bits where that loses nothing."""

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> "Base | None":
        if not weights:
            return None
        import ml_dtypes  # noqa: F401  (It gives NumPy the type bfloat16.)

        return cls({name: x.astype(exact_half(x) or x.dtype, copy=False) for name, x in weights.items()})

    @cached_property
    def digest(self) -> str:
        """Of the values, however a file lays them out."""
        digest = hashlib.sha256()
        for name, array in sorted(self.weights.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def write(self, folder: Path) -> None:
        from safetensors.numpy import save

        with replacing(folder / BASE) as file:
            file.write(save(dict(self.weights)))

    @classmethod
    def read(cls, checkpoint: Path, digest: str) -> "Base":
        import ml_dtypes  # noqa: F401
        from safetensors import SafetensorError, safe_open

        path = checkpoint.with_name(BASE)
        advice = "Keep the run's folder together, or make one whole file with `cltrain export --format h5`."
        if not path.is_file():
            raise InputError(
                f"{checkpoint}: its frozen weights are in {BASE}, which is not beside it. {advice}"
            )
        try:
            with reading(path), safe_open(path, "np") as file:
                base = cls({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except SafetensorError:
            base = cls({})
        if base.digest != digest:
            raise InputError(
                f"{path} is damaged, or is not the base that {checkpoint} was trained on. {advice}"
            )
        return base
