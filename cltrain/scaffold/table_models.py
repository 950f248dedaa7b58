"""The proposed model of a table: a branch for each photo and text, joined with the numbers, and its heads."""

import math
from collections.abc import Mapping
from itertools import count

import numpy as np

from cltrain.data.features import Image
from cltrain.data.images.files import ImageFile
from cltrain.data.images.loading import survey, usual_channels, usual_size
from cltrain.data.schema import Schema
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import COLUMNS
from cltrain.scaffold import fine_tuning
from cltrain.scaffold.base import scalar
from cltrain.scaffold.networks import CONV_BLOCK, head, model
from cltrain.scaffold.table_recipe import Recipe
from cltrain.scaffold.texts import TextModel
from cltrain.tasks import Task

_SMALLEST_PRETRAINED = 96 * 96


def batch_size(rows: int) -> int:
    return 32 if rows < 2000 else 64 if rows < 10_000 else 128 if rows < 200_000 else 512


def photo_feature(paths: Array) -> Image:
    """With a size that suits the network that will read it."""
    headers = survey([ImageFile(path, (), path) for path in paths if path])
    is_large = math.prod(usual_size(headers)) >= _SMALLEST_PRETRAINED
    pretrains = is_large and fine_tuning.suits(headers, len(paths)) and not fine_tuning.obstacle()
    return Image.parse(
        {"size": usual_size(headers, 128 if pretrains else 64), "channels": usual_channels(headers)}
    )


def plain_model(schema: Schema, tasks: Mapping[str, Task], recipe: Recipe) -> str:
    """For a table without photos and texts."""
    return (
        _with_heads(recipe.layers(schema), tasks, _shared(schema, tasks), "ensemble_head") + recipe.training()
    )


def text_model(schema: Schema, tasks: Mapping[str, Task], pretrained: TextModel) -> str:
    """For a table whose only input is a text."""
    return _with_heads(pretrained.layers, tasks, _shared(schema, tasks)) + pretrained.training


def _shared(schema: Schema, tasks: Mapping[str, Task]) -> str:
    return next(name for n in count() if (name := f"shared{n or ''}") not in (*schema.features, *tasks))


def _with_heads(layers: list[str], tasks: Mapping[str, Task], shared: str, kind: str = "dense") -> str:
    if len(tasks) == 1:
        return model([*layers, *(head(task, layer=kind) for task in tasks.values())])
    heads = [head(task, f"input: {shared}, target: {scalar(name)}", kind) for name, task in tasks.items()]
    outputs = "".join(f"  {scalar(name)}: {{task: {task.type_name}}}\n" for name, task in tasks.items())
    return model([*layers, f"identity: {{name: {shared}}}", *heads]) + f"outputs:\n{outputs}"


def table_model(schema: Schema, tasks: Mapping[str, Task], rows: int) -> str:
    texts = [name for name, each in schema.inputs.items() if each.vocabulary]
    shapes = {name: schema.inputs[name].shape for name in schema.images}
    pretrained = [name for name, (h, w, c) in shapes.items() if h * w >= _SMALLEST_PRETRAINED and c in (1, 3)]
    taken = {*schema.features, *tasks}

    def new_name(stem: str) -> str:
        taken.add(name := next(x for n in count(1) if (x := f"{stem}{n if n > 1 else ''}") not in taken))
        return name

    layers, branches, groups = list[str](), list[str](), list[str]()
    for name in schema.images:
        if name in pretrained:
            groups.append(new_name("backbone"))
            options = f"weights: {fine_tuning.WEIGHTS}, trainable: {{from_epoch: 3}}, name: {groups[-1]}"
            layers.append(f"resnet18: {{{options}, input: {scalar(name)}}}")
        else:
            layers.append(f"conv: {{filters: 16, input: {scalar(name)}}}")
            stages = max(1, int(np.log2(min(shapes[name][:2]) / 4)))
            layers += [f"conv: {{filters: {min(32 << stage, 64)}, strides: 2}}" for stage in range(stages)]
        branches.append(new_name("look"))
        layers.append(f"global_avg_pool: {{name: {branches[-1]}}}")
    for name in texts if len(schema.inputs) > 1 else ():
        branches.append(new_name("words"))
        layers.append(f"embedding: {{output_dim: 16, input: {scalar(name)}}}    # a vector for each token")
        layers.append(f"global_max_pool: {{name: {branches[-1]}}}")
    others = [name for name in schema.inputs if name not in (*texts, *schema.images)]
    own = [scalar(name) for name in others if not schema.features[schema.columns_of[name][0]].joins_columns]
    first, *joined = [*[COLUMNS] * (len(own) < len(others)), *own, *branches] or [""]
    layers += [f"concat: {{input: {first}, with: [{', '.join(joined)}]}}"] * bool(joined)
    if first:
        units, depth = (64, 2) if rows < 2000 else (128, 3) if rows < 100_000 else (256, 3)
        layers += [f"dense: {{units: {units}, activation: relu, repeat: {depth}}}", "dropout: 0.1"]
    else:
        layers += [
            "embedding: 64    # a vector for each token",
            "dropout: 0.2",
            "dense: {units: 64, activation: relu}",
        ]
        layers.append("global_max_pool    # over the tokens, without the padding")
    steps, fewest, most = (
        (600, 4, 30)
        if not first
        else (500, 8, 20)
        if pretrained
        else (1500, 8, 40)
        if branches
        else (6000, 5, 60)
    )
    epochs = np.clip(round(steps * batch_size(rows) / rows), fewest, most)
    slower = f", groups: {{{', '.join(f'{name}: {{lr: 2e-4}}' for name in groups)}}}" if groups else ""
    return (
        CONV_BLOCK * (len(pretrained) < len(schema.images))
        + _with_heads(layers, tasks, new_name("shared"))
        + f"optimizer:\n  adamw: {{lr: 5e-3, weight_decay: 0.01{slower}}}\n"
        + "scheduler:\n  cosine: {warmup_epochs: 1}\n"
        + f"train:\n  epochs: {epochs}    # the best of them is kept\n"
    )
