"""Training samples as the model met them."""

from collections.abc import Sequence

import numpy as np

from cltrain.data.augment import Augmentation, apply_augmentations
from cltrain.engine.graph.dtypes import as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.inference.baseline import some_rows
from cltrain.report.findings import Findings
from cltrain.report.page import macros
from cltrain.report.samples import Thumbnail
from cltrain.tasks.sections import Picture, Section, is_picture, picture_scale

_SAMPLES, _DRAWS = 6, 3


def augmented(found: Findings, name: str, augmentations: Sequence[Augmentation], seed: int) -> list[Section]:
    """Runs on NumPy: so few samples are not worth compiling for."""
    description = found.pipeline.schema.describe(name)
    if not is_picture(description.input_shape):
        return []
    train = found.splits["train"]
    rows = some_rows(len(train), _SAMPLES)
    typed = {
        "inputs": as_array(train.inputs[name][rows]),
        "targets": as_array(next(iter(train.targets.values()))[rows]),
    }
    inputs, targets = (placeholder(key, array.shape, dtype) for key, (array, dtype) in typed.items())
    arrays, panels = {key: array for key, (array, _) in typed.items()}, []
    for draw in range(_DRAWS):
        samples = apply_augmentations(augmentations, description, (inputs, targets), [seed, draw])
        panels.append((evaluate({"x": samples.inputs}, arrays)["x"], f"draw {draw + 1}"))
    panels.insert(0, (arrays["inputs"], "original"))
    scale = picture_scale(np.asarray(arrays["inputs"]))
    cards: list[object] = [
        ([(Thumbnail(Picture(x[i], scale)), label) for x, label in panels], {}, "") for i in range(len(rows))
    ]
    applied = ", ".join(each.type_name for each in augmentations)
    note = f"Training applies {applied}. If you cannot tell what a sample shows, the model cannot either."
    return [Section("Augmented samples", [note, macros().cards(cards)])]
