"""The parts of a proposed config that follow its source: batches, a network and a schedule."""

from cltrain.tasks import Task

MANY = 5000
_SMALLEST_AUGMENTED = 16
_LARGEST_MAP = 48  # Larger images are halved by strided convolutions, which keeps a step cheap.

CONV_BLOCK = """\
blocks:
  conv:
    params: {filters: 32, strides: 1}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, strides: $strides, padding: 1, use_bias: false}
      - batch_norm
      - relu
"""


def image_recipe(shape: tuple[int, ...], samples: int, task: Task, augment: bool = True) -> str:
    """A small residual network, for a class, labels or numbers for each image."""
    side, width, advice = min(shape[:2]), 32 if samples >= MANY else 16, task.propose()
    text = batches(task, samples, 128)
    if augment and advice.is_invariant and side >= _SMALLEST_AUGMENTED:
        text += "  augment:\n"
        if shape[2] == 3:  # Grey images are often writing.
            text += "    - random_flip    # remove it if a mirrored image means something else\n"
        shift = max(1, side // (8 if shape[2] == 3 else 14))
        text += f"    - random_crop: {shift}    # shifts by up to this many pixels\n"
    layers = []
    while side > _LARGEST_MAP:
        layers.append(f"conv: {{filters: {width}, strides: 2}}")
        side = (side + 1) // 2
    layers = layers or [f"conv: {width}"]
    for stage in range(1, 4):
        layers.append(f"conv: {width << stage}")
        if side >= 4:
            layers.append("max_pool: 2")
            side //= 2
        if stage != 2:
            layers.append(f"residual: [conv: {width << stage}, conv: {width << stage}]")
    # Averaging would lose where things are, which a number often depends on.
    layers += ["global_avg_pool" if advice.is_invariant else "flatten", head(task)]
    loss = f"loss: {advice.image_loss}\n" if advice.image_loss else ""
    rate = "1e-3" if not advice.is_invariant else "4e-3" if samples >= MANY else "2e-3"
    return text + CONV_BLOCK + model(layers) + loss + _schedule(rate, _epochs(samples, 30_000, 24))


def mask_recipe(shape: tuple[int, ...], samples: int, task: Task) -> str:
    """A U-Net that halves the image three times, or as often as its size allows."""
    depth = max(times for times in range(4) if not (shape[0] % 2**times or shape[1] % 2**times))
    width = 16 if samples >= 1000 else 8
    layers = []
    for level in range(depth):
        layers += [f"conv: {{filters: {width << level}, repeat: 2, name: level{level}}}", "max_pool: 2"]
    layers.append(f"conv: {{filters: {width << depth}, repeat: 2}}")
    for level in reversed(range(depth)):
        layers += ["upsample: 2", f"concat: level{level}", f"conv: {width << level}"]
    layers.append(f"conv2d: {{filters: $outputs, kernel_size: 1}}    # {task.propose().meaning}")
    return (
        batches(task, samples, 16, 8)
        + "  augment: [random_flip]    # masks move with their images\n"
        + CONV_BLOCK
        + model(layers)
        + f"loss: {task.propose().image_loss}    # dice makes small regions count\n"
        + _schedule("5e-3", _epochs(samples, 8000, 20))
    )


def sequence_recipe(shape: tuple[int, ...], samples: int, task: Task, per_step: bool) -> str:
    """Convolutions along the first axis of (steps, features)."""
    layers = []
    for filters in (32, 64, 64):
        layers += [
            f"conv1d: {{filters: {filters}, kernel_size: 5, padding: same, use_bias: false}}",
            "batch_norm",
            "relu",
        ]
    layers += [
        *([] if per_step else ["flatten" if shape[0] <= 32 else "global_avg_pool"]),
        head(task),
    ]
    return batches(task, samples, 128) + model(layers) + _schedule("3e-3", _epochs(samples, 60_000, 20))


def dense_recipe(shape: tuple[int, ...], samples: int, task: Task, target_shape: tuple[int, ...]) -> str:
    """`target_shape` is the output's, where that has more axes than one."""
    layers = [*(["flatten"] if len(shape) > 1 else []), "dense: {units: 128, activation: relu, repeat: 2}"]
    if len(target_shape) > 1:
        positions = " * ".join(map(str, target_shape[:-1]))
        layers += [
            f"dense: {positions} * $outputs",
            f"reshape: [{', '.join(map(str, target_shape[:-1]))}, $outputs]",
        ]
    else:
        layers.append(head(task))
    return batches(task, samples, 128) + model(layers) + _schedule("3e-3", _epochs(samples, 100_000, 20))


def head(task: Task, options: str = "", layer: str = "dense") -> str:
    advice = task.propose()
    written = f"{{units: {advice.units}, {options}}}" if options else advice.units
    return f"{layer}: {written}    # {advice.meaning}"


def task_lines(task: Task) -> str:
    """For the `data` section."""
    sampler = task.propose().sampler
    return f"  task: {task.type_name}\n" + (f"  sampler: {sampler}\n" if sampler else "")


def batches(task: Task, samples: int, most: int, least: int = 16, few: int = 1000) -> str:
    """Of `few` samples, a larger share is held out."""
    size = min(most, least if samples < 500 else 2 * least if samples < MANY else most)
    share = 0.2 if samples < few else 0.1
    held_out = f"  validation: {share}    # held out, unless the data has its own\n"
    return f"{task_lines(task)}  batch_size: {size}\n{held_out}"


def _epochs(samples: int, seen: int, least: int) -> int:
    """Enough to see about `seen` samples."""
    return max(least if samples < 200_000 else least // 2, min(80, seen // samples))


def model(layers: list[str]) -> str:
    return "model:\n" + "".join(f"  - {layer}\n" for layer in layers)


def _schedule(rate: str, epochs: int) -> str:
    optimizer = f"optimizer:\n  adamw: {{lr: {rate}, weight_decay: 0.05}}\n"
    return optimizer + f"scheduler: one_cycle\ntrain:\n  epochs: {epochs}\n"
