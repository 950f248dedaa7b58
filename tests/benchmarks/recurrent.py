"""Milliseconds of a recurrent layer's forward and backward pass, beside PyTorch's on the same device.

python -m tests.benchmarks.recurrent [--device cpu] [--amp off] [--sizes 64x128x128 ...] [--profile]

A size is batch x steps x units, with 32 input channels. PyTorch uses cuDNN on a GPU, with its default TF32.
For two cores, run it under `taskset -c 0,1` with POCL_MAX_PTHREAD_COUNT=2 and OMP_NUM_THREADS=2.
"""

import argparse
import time

import numpy as np
import torch

from cltrain.engine import grad, jit, open_device
from cltrain.nn.building.tree import Input
from cltrain.nn.network import Network

CHANNELS = 32


def milliseconds(call, wait, seconds):
    """The best of three rounds."""

    def timed(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    timed(2)
    calls = max(int(seconds / 3 / timed(1)), 1)
    return 1000 * min(timed(calls) for _ in range(3))


def ours(device, kind, units, x, amp):
    layers = [{kind: {"units": units, "return_sequences": True}}]
    network, state = Network(layers, {}, {"input": Input(x.shape[1:])}, {"output": 1}), device.state()
    state.update({"x": x, **network.initial_weights(0)})

    def step(tensors):
        y, names = (
            network.forward(tensors, {"input": tensors["x"]}).outputs["output"],
            ["x", *network.weights],
        )
        gradients = grad((y * y).sum(), [tensors[name] for name in names])
        return {f"gradient/{name}": each for name, each in zip(names, gradients, strict=True)}

    return jit(step, state, amp), state.wait


def theirs(place, kind, units, x, amp):
    layer = getattr(torch.nn, kind.upper())(CHANNELS, units, batch_first=True).to(place)
    x = torch.tensor(x, device=place, requires_grad=True)

    def step():
        with torch.autocast(place, enabled=amp != "off"):
            y = layer(x)[0]
        torch.autograd.grad((y * y).sum(), [x, *layer.parameters()])

    return step, torch.cuda.synchronize if place == "cuda" else lambda: None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--amp", default="off")
    parser.add_argument("--sizes", nargs="+", default=["64x128x64", "64x128x128", "32x512x128", "128x64x256"])
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    device = open_device(options.device)
    print(f"{device.name}, amp {options.amp}; PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for kind, size in ((kind, size) for kind in ("lstm", "gru") for size in options.sizes):
        batch, steps, units = map(int, size.split("x"))
        x, start = (
            np.random.default_rng(0).standard_normal((batch, steps, CHANNELS), "f4"),
            time.perf_counter(),
        )
        program, wait = ours(device, kind, units, x, options.amp)
        compiling, own = time.perf_counter() - start, milliseconds(program, wait, options.seconds)
        place = "cpu" if device.kind == "cpu" else "cuda"
        other = milliseconds(*theirs(place, kind, units, x, options.amp), options.seconds)
        figures = f"{own:8.2f} ms, PyTorch {other:8.2f} ms, ratio {other / own:.2f}"
        print(
            f"{kind:4} {size:12} {figures}; {program.launches} launches, compiled in {compiling:.1f} s",
            flush=True,
        )
        if options.profile:
            print("    ", ", ".join(f"{each.name} {1000 * each.seconds:.2f}" for each in program.profile(3)))


if __name__ == "__main__":
    main()
