"""A model's outputs for raw samples."""

from collections.abc import Mapping

import numpy as np

from cltrain.engine import Program, State, Tensor, jit
from cltrain.engine.backend import Amp
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.model.experiment import AmpChoice
from cltrain.model.pipeline import Pipeline


class Predictor:
    """The state holds the weights. By default it runs in float32, as exported models do."""

    def __init__(self, state: State, pipeline: Pipeline, largest_batch: int, amp: AmpChoice = "off"):
        self.amp: Amp = state.device.fastest_amp() if amp == "auto" else amp
        self._state, self._pipeline, self._largest_batch = state, pipeline, largest_batch
        self._programs: dict[int, Program] = {}

    def __call__(self, samples: Array) -> Array:
        # Powers of two, so that calls of many lengths share a few programs.
        size = min(self._largest_batch, 1 << (len(samples) - 1).bit_length())
        size = min((compiled for compiled in self._programs if compiled >= size), default=size)
        batch = np.zeros((size, *samples.shape[1:]), np.float32)
        outputs = np.empty((len(samples), *self._pipeline.network.output_shape), np.float32)
        for start in range(0, len(samples), size):
            count = min(size, len(samples) - start)
            batch[:count] = samples[start : start + count]
            self.loaded_with(batch)()
            outputs[start : start + count] = self._state[f"prediction/{size}/output"][:count]
        if self.amp == "fp16" and not np.isfinite(outputs).all():
            raise RunError("the outputs are not finite in fp16, whose range ends at 65,504. Use --amp bf16.")
        return outputs

    def loaded_with(self, batch: Array) -> Program:
        """Puts a float32 batch on the device, and gives the program that computes its outputs there."""
        self._state[f"prediction/{len(batch)}/input"] = batch
        return self._program(len(batch))

    def _program(self, size: int) -> Program:
        def forward(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            weights, raw = self._pipeline.weights_in(tensors), tensors[f"prediction/{size}/input"]
            return {f"prediction/{size}/output": self._pipeline.predict(weights, raw)}

        if size not in self._programs:
            self._programs[size] = jit(forward, self._state, self.amp)
        return self._programs[size]
