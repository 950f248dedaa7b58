"""Configs for .npz and HDF5 files."""

from cltrain.data.sources import Arrays
from cltrain.data.targets.arrays import read_targets
from cltrain.errors import InputError
from cltrain.scaffold.base import Proposal, Request
from cltrain.scaffold.networks import dense_recipe, image_recipe, mask_recipe, sequence_recipe

_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".hdf")  # The reader says what to do about .npy.
_SMALLEST_IMAGE = 8


def propose_for_arrays(request: Request) -> Proposal | None:
    if request.data.suffix.lower() not in _SUFFIXES:
        return None
    if request.targets:
        raise InputError(
            f"--target names a table's column, but the targets of {request.data} are its array y."
        )
    about, splits = read_targets(*Arrays(path=request.data).load(seed=0), request.reading)
    task = request.task_for(about)
    shape, samples = about.input_shape, len(splits["train"])
    is_image = len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE
    if is_image and not about.positions:
        recipe = image_recipe(shape, samples, task, augment=about.input_dtype == "uint8")
    elif is_image and about.positions == shape[:2] and about.target_kind == "classes":
        recipe = mask_recipe(shape, samples, task)
    elif len(shape) == 2 and about.positions in ((), shape[:1]):
        recipe = sequence_recipe(shape, samples, task, per_step=bool(about.positions))
    else:
        recipe = dense_recipe(shape, samples, task, (*about.positions, about.outputs))
    config = (
        f"data:\n  source:\n    arrays: {request.path()}\n"
        "  transforms: [to_float, normalize]    # saved with the model, so predict takes raw values\n"
    )
    counts = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    findings = [
        f"Samples: {counts}",
        f"Input: {shape}, {about.input_dtype}",
        f"Task: {task.type_name}, of {about.summary()}. If that is wrong, choose another with --task.",
    ]
    return Proposal(config + recipe, findings)
