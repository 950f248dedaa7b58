"""A model's outputs for raw samples."""

from collections.abc import Mapping

import numpy as np

from cltrain.data.feeding.epochs import bucket_of
from cltrain.data.samples import Arrays
from cltrain.engine import Device, Program, Tensor, jit
from cltrain.engine.backend import Amp
from cltrain.engine.compiler.fixed import FixedWeights
from cltrain.engine.compiler.precision import only_rounded
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.tracing import with_precision
from cltrain.errors import RunError
from cltrain.experiment.config import AmpChoice
from cltrain.experiment.pipeline import WEIGHTS, Pipeline
from cltrain.progress import stage

_NOT_FINITE = "the outputs are not finite in fp16, whose range ends at 65,504. Use --amp bf16."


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
        self.amp: Amp = device.amp_for(pipeline.network.single.flops) if amp == "auto" else amp
        self.state = device.state()
        self._pipeline, self._largest_batch = pipeline, largest_batch
        self._weights = FixedWeights(self.state, {WEIGHTS + name: x for name, x in weights.items()})
        self._programs: dict[tuple[int, int], Program] = {}  # By bucket and batch size.
        self._bytes = {name for name, each in pipeline.schema.inputs.items() if each.dtype == "uint8"}

    def __call__(self, inputs: Arrays) -> dict[str, Array]:
        """Each text runs in the shortest bucket that holds it, whatever it comes with."""
        places, tasks = bucket_of(inputs, self._pipeline.buckets), self._pipeline.tasks
        outputs = {
            name: np.empty((len(places), *x.prediction_shape), np.float32) for name, x in tasks.items()
        }
        for bucket in np.unique(places).tolist():
            rows = np.flatnonzero(places == bucket)
            # Powers of two, so that calls of many lengths share a few programs.
            size = min(self._largest_batch, 1 << (len(rows) - 1).bit_length())
            size = min((n for each, n in self._programs if each == bucket and n >= size), default=size)
            for taken in np.split(rows, range(size, len(rows), size)):
                is_run = taken[-1] - taken[0] + 1 == len(taken) == size  # A slice needs no copy.
                batch = slice(taken[0], taken[-1] + 1) if is_run else np.resize(taken, size)
                self.loaded_with({name: each[batch] for name, each in inputs.items()}, bucket)()
                for name, whole in outputs.items():
                    found = self.state[f"{self._prefix(bucket, size)}outputs/{name}"][: len(taken)]
                    if self.amp == "fp16" and not np.isfinite(found).all():
                        raise RunError(_NOT_FINITE)
                    whole[taken] = tasks[name].finish(found)
        return {name: tasks[name].target.from_stored(each) for name, each in outputs.items()}

    def loaded_with(self, batch: Arrays, bucket: int = -1) -> Program:
        """Puts a batch on the device, and gives the program that computes its outputs there."""
        pipeline, size = self._pipeline, len(next(iter(batch.values())))
        # Pixels travel as bytes, a quarter of the size. Other values then need programs of their own.
        if (
            as_bytes := {name for name, x in batch.items() if x.dtype == np.uint8} & self._bytes
        ) != self._bytes:
            self._bytes, self._programs = as_bytes, {}
        prefix, lengths = self._prefix(bucket, size), pipeline.buckets[bucket]
        for name, values in batch.items():
            values = values[:, : lengths[name]] if name in lengths else values
            dtype = np.uint8 if name in self._bytes else pipeline.network.inputs[name].dtype
            self.state[f"{prefix}inputs/{name}"] = np.asarray(values, dtype)

        def forward(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            weights = {name: placeholder(WEIGHTS + name, x) for name, x in pipeline.network.shapes.items()}
            raw = {name: tensors[f"{prefix}inputs/{name}"] for name in batch}
            return {f"{prefix}outputs/{name}": x for name, x in pipeline.predict(weights, raw).items()}

        if (bucket, size) not in self._programs:
            with stage("upload"):
                graph = self._with_weights(forward(self.state.tensors))
            with stage("compile"):
                self._programs[bucket, size] = jit(lambda _: graph, self.state, self.amp)
        return self._programs[bucket, size]

    def _prefix(self, bucket: int, size: int) -> str:
        return f"prediction/{bucket}/{size}/{len(self._bytes)}/"

    def _with_weights(self, graph: Graph) -> Graph:
        """Those that every call would round are rounded once, which halves their memory."""
        if self.amp == "off":
            return self._weights.uploaded(self._weights.in_panels(graph), self.state.__setitem__)
        halves = only_rounded(with_precision(graph, self.amp))

        def put(name: str, array: Array) -> None:
            if name in halves:
                self.state.put_rounded(name, array, halves[name])
            else:
                self.state[name] = array

        return self._weights.uploaded(graph, put)
