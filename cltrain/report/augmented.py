"""Training samples as the model met them."""

import numpy as np

from cltrain.data.augment import Augmentation, apply_augmentations
from cltrain.engine.graph.dtypes import as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.report.findings import Findings, some_rows
from cltrain.report.markup import Content, grid, note, section
from cltrain.report.pictures import as_pixels, scale_of, strip
from cltrain.report.samples import are_pictures

_SAMPLES, _DRAWS = 6, 3


def augmented(found: Findings, augmentations: list[Augmentation], seed: int) -> Content:
    """Runs on NumPy: so few samples are not worth compiling for."""
    if not augmentations or not are_pictures(found):
        return None
    train = found.splits["train"]
    rows = some_rows(len(train), _SAMPLES)
    typed = {"inputs": as_array(train.inputs[rows]), "targets": as_array(train.wanted[rows])}
    inputs, targets = (placeholder(name, array.shape, dtype) for name, (array, dtype) in typed.items())
    arrays, panels = {name: array for name, (array, _) in typed.items()}, []
    for draw in range(_DRAWS):
        samples = apply_augmentations(augmentations, found.description, (inputs, targets), [seed, draw])
        panels.append((evaluate({"x": samples.inputs}, arrays)["x"], f"draw {draw + 1}"))
    panels.insert(0, (arrays["inputs"], "original"))
    scale = scale_of(np.asarray(arrays["inputs"]))
    strips = (
        strip((as_pixels(x[row], scale), label, None) for x, label in panels) for row in range(len(rows))
    )
    applied = ", ".join(each.type_name for each in augmentations)
    return section(
        "Augmented samples",
        note(f"After {applied}. If you cannot tell what one shows, the model cannot either."),
        grid(strips, kind="strips"),
    )
