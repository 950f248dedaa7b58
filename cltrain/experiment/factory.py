"""From a config, and what is known of its data, to a network with a task for each head."""

from dataclasses import replace

from cltrain.data.schema import Schema
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import ShapeError
from cltrain.experiment.config import Experiment, ModelConfig, OutputSection
from cltrain.experiment.folds import Folds
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.tree import Assets
from cltrain.nn.network import Network
from cltrain.tasks.base import Task, choose_task
from cltrain.tasks.objective import Objective


def build_pipeline(config: ModelConfig, schema: Schema, assets: Assets | None = None) -> Pipeline:
    """Raises a ConfigError at the line of a layer, a loss or a metric that does not fit the data."""
    sections = config.output_sections()
    if list(sections) != list(schema.targets):
        raise config.error(f"its heads are not those of its data, {', '.join(schema.targets)}.", "model")
    tasks = {name: choose_task(x.task, schema.targets[name], x.loss or ()) for name, x in sections.items()}
    # Transforms may change an input's shape: the normalisation of colour gives grey images three channels.
    given = schema.transformed(
        {name: placeholder(name, (2, *x.shape), x.dtype) for name, x in schema.inputs.items()}
    )
    inputs = {
        name: replace(schema.inputs[name], shape=x.shape[1:], dtype=x.dtype) for name, x in given.items()
    }
    widths = {name: task.width for name, task in tasks.items()}
    network = Network(config.model, config.blocks, inputs, widths, assets, config.masks_padding)
    for name, head in network.heads.items():
        tasks[name] = tasks[name].with_head(head.output, sections[name].metrics)
        try:
            if isinstance(config, Experiment):  # Another program's model gives what it gives.
                tasks[name] = tasks[name].fit(head.output)
        except ShapeError as failure:
            raise head.layer.error(str(failure)) from None
    objective = Objective(tasks, {name: each.loss_weight for name, each in sections.items()})
    if isinstance(config, Experiment):
        if not any(weight.trainable for weight in network.weights.values()):
            raise config.error("no layer has weights to train. Add one, or unfreeze one.", "model")
        # Options such as class weights are checked where they are used.
        objective.sums(objective.placeholders(2))
        objective.rows(objective.placeholders(2))
        network = Folds(network, config.data.holdout) if config.data.holdout.copies > 1 else network
    return Pipeline(schema, network, objective)


def with_defaults_written_out(
    experiment: Experiment, pipeline: Pipeline, monitor: str, fitted: bool
) -> Experiment:
    """So that a run's config means the same if a later version infers something else.

    With `fitted`, the transforms are written with their numbers, which the data alone does not give.
    """
    schema, weights = pipeline.schema, pipeline.objective.weights
    outputs = {
        name: OutputSection.model_construct(
            task=Task.parse(x.to_config()), loss=[*x.losses], metrics=[*x.metrics], loss_weight=weights[name]
        )
        for name, x in pipeline.tasks.items()
    }
    about = schema.describe(next(iter(schema.transformable), None))
    data: dict[str, object] = {"transforms": experiment.data.transforms_for(about)}
    if fitted:
        first, *others = schema.transforms.values() or [()]
        data["transforms"] = list(first) if all(x == first for x in others) else experiment.data.transforms
    sections: dict[str, object] = {"outputs": outputs}
    if len(outputs) == 1:
        [only] = outputs.values()
        data["task"], sections = only.task, {"loss": only.loss, "metrics": only.metrics}
    sections["data"] = experiment.data.model_copy(update=data)
    sections["train"] = experiment.train.model_copy(update={"monitor": monitor})
    return experiment.model_copy(update=sections)
