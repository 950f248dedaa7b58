"""Training samples as the model met them."""

import numpy as np

from cltrain.data.augment import Augmentation, apply_augmentations
from cltrain.engine.graph.dtypes import as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.report.findings import Findings, some_rows
from cltrain.report.page import macros
from cltrain.report.samples import Thumbnail
from cltrain.tasks.sections import Picture, Section, is_picture, picture_scale

_SAMPLES, _DRAWS = 6, 3


def augmented(found: Findings, augmentations: list[Augmentation], seed: int) -> list[Section]:
    """Runs on NumPy: so few samples are not worth compiling for."""
    if not augmentations or not is_picture(found.description.input_shape):
        return []
    train = found.splits["train"]
    rows = some_rows(len(train), _SAMPLES)
    typed = {"inputs": as_array(train.inputs[rows]), "targets": as_array(train.wanted[rows])}
    inputs, targets = (placeholder(name, array.shape, dtype) for name, (array, dtype) in typed.items())
    arrays, panels = {name: array for name, (array, _) in typed.items()}, []
    for draw in range(_DRAWS):
        samples = apply_augmentations(augmentations, found.description, (inputs, targets), [seed, draw])
        panels.append((evaluate({"x": samples.inputs}, arrays)["x"], f"draw {draw + 1}"))
    panels.insert(0, (arrays["inputs"], "original"))
    scale = picture_scale(np.asarray(arrays["inputs"]))
    cards: list[object] = [
        ([(Thumbnail(Picture(x[i], scale)), label) for x, label in panels], {}, "") for i in range(len(rows))
    ]
    applied = ", ".join(each.type_name for each in augmentations)
    note = f"Training applies {applied}. If you cannot tell what a sample shows, the model cannot either."
    return [Section("Augmented samples", [note, macros().cards(cards)])]
