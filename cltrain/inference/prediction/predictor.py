"""A model's outputs for raw samples."""

from collections.abc import Mapping

import numpy as np

from cltrain.engine import Device, Program, Tensor, jit
from cltrain.engine.backend import Amp
from cltrain.engine.compiler.precision import only_rounded
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.tracing import Step, with_precision
from cltrain.errors import RunError
from cltrain.experiment.config import AmpChoice
from cltrain.experiment.pipeline import WEIGHTS, Pipeline


class Predictor:
    """By default it runs in float32, as exported models do."""

    def __init__(
        self,
        device: Device,
        pipeline: Pipeline,
        weights: Mapping[str, Array],
        largest_batch: int,
        amp: AmpChoice = "off",
    ):
        self.amp: Amp = device.fastest_amp() if amp == "auto" else amp
        self.state = device.state()
        self._pipeline, self._weights, self._largest_batch = pipeline, weights, largest_batch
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
            outputs[start : start + count] = self.state[f"prediction/{size}/output"][:count]
        if self.amp == "fp16" and not np.isfinite(outputs).all():
            raise RunError("the outputs are not finite in fp16, whose range ends at 65,504. Use --amp bf16.")
        return outputs

    def loaded_with(self, batch: Array) -> Program:
        """Puts a float32 batch on the device, and gives the program that computes its outputs there."""
        self.state[f"prediction/{len(batch)}/input"] = batch
        return self._program(len(batch))

    def _program(self, size: int) -> Program:
        def forward(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            weights = {name: x.astype("float32") for name, x in self._pipeline.weights_in(tensors).items()}
            raw = tensors[f"prediction/{size}/input"]
            return {f"prediction/{size}/output": self._pipeline.predict(weights, raw)}

        if not self._programs:
            self._put_weights(forward)
        if size not in self._programs:
            self._programs[size] = jit(forward, self.state, self.amp)
        return self._programs[size]

    def _put_weights(self, forward: Step) -> None:
        """Those that every call would round are rounded once, which halves their memory."""
        weights = {WEIGHTS + name: np.asarray(x, np.float32) for name, x in self._weights.items()}
        tensors = {**self.state.tensors, **{name: placeholder(name, x.shape) for name, x in weights.items()}}
        halves = {} if self.amp == "off" else only_rounded(with_precision(forward(tensors), self.amp))
        for name, array in weights.items():
            if name in halves:
                self.state.put_rounded(name, array, halves[name])
            else:
                self.state[name] = array
