"""All that lies between a raw batch and its loss, for training, evaluation and prediction alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cltrain.data.description import DataDescription
from cltrain.data.transforms import Transform, apply_transforms
from cltrain.engine import State, Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.experiment.config import Experiment
from cltrain.experiment.factory import build_network, build_objective, count_outputs
from cltrain.nn.network import Forward, Network
from cltrain.nn.objective import Objective

WEIGHTS = "weights/"
"""What a weight's name starts with, in a state and in a checkpoint."""


@dataclass(frozen=True)
class Pipeline:
    transforms: Sequence[Transform]
    network: Network
    objective: Objective

    def forward(
        self,
        weights: Mapping[str, Tensor],
        raw: Tensor,
        training: bool = False,
        keys: Sequence[Tensor] = (),
        first_sample: Tensor | int = 0,
        epoch: int | None = None,
    ) -> Forward:
        with origin("transforms"):
            x = apply_transforms(self.transforms, raw)
        return self.network.forward(weights, x, training, keys, first_sample, epoch=epoch)

    def predict(self, weights: Mapping[str, Tensor], raw: Tensor) -> Tensor:
        """The outputs as users get them."""
        return self.objective.prediction(self.forward(weights, raw).output)

    def weights_in(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights among a state's tensors, by the network's own names."""
        return {name: tensors[WEIGHTS + name] for name in self.network.weights}


def build_pipeline(
    experiment: Experiment, description: DataDescription, transforms: Sequence[Transform]
) -> Pipeline:
    outputs = count_outputs(experiment, description)
    # The normalisation of colour images gives grey ones three channels.
    shape = apply_transforms(transforms, placeholder("input", (2, *description.input_shape))).shape[1:]
    network = build_network(experiment, shape, outputs, description.input_ids)
    objective = build_objective(experiment, network, description)
    return Pipeline(transforms, network, objective)


def put_weights(state: State, weights: Mapping[str, Array]) -> None:
    state.update({WEIGHTS + name: array for name, array in weights.items()})
