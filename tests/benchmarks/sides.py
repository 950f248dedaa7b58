"""The process that measures one library on one model, for `compare`.

A side is a generator that yields at the end of each stage, and yields its result at the end of the last.
"""

import dataclasses
import json
import os
import statistics
import sys
import time
from typing import NamedTuple

# Whether all sides may be in the stage together. Whatever is timed, or tunes itself by timing, runs alone.
STAGES = {"loading": True, "tuning cuDNN": False, "compiling PyTorch": True, "timing": False}
ROUNDS = 5
ROUND_SECONDS = 0.3


class TorchMode(NamedTuple):
    channels_last: bool = False
    bf16: bool = False
    cuda_graph: bool = False
    compiled: bool = False


TORCH_MODES = {
    "eager": TorchMode(),
    "channels-last": TorchMode(channels_last=True),
    "graph": TorchMode(channels_last=True, bf16=True, cuda_graph=True),
    "compile": TorchMode(channels_last=True, bf16=True, cuda_graph=True, compiled=True),
}


def cltrain_side(config, device, amp):
    from cltrain.model.experiment import load_experiment
    from cltrain.training.bench import benchmark

    experiment = load_experiment(config, [f"device={device}", f"amp={amp}"])
    yield from [None] * (len(STAGES) - 1)
    yield dataclasses.asdict(benchmark(experiment))


def pytorch_side(model, device, batch_size, mode):
    import torch

    from tests.peers.twins import CLASSES, TWINS, optimizer_for

    settings, on_gpu = TORCH_MODES[mode], device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit("this PyTorch sees no CUDA device; `--torch none` times cltrain alone")
    if settings.cuda_graph and not on_gpu:
        sys.exit(f"the mode {mode} needs a CUDA device")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    network, sample_shape = TWINS[model]()
    network.to(device)
    inputs = torch.randn(batch_size, *sample_shape, device=device)
    labels = torch.randint(CLASSES, (batch_size,), device=device)
    if settings.channels_last and inputs.ndim == 4:
        network.to(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    optimizer = optimizer_for(network, fused=on_gpu or None)
    forward = network

    def step():
        optimizer.zero_grad()
        # Autocast's cache of converted weights cannot be captured in a CUDA graph.
        with torch.autocast(device, torch.bfloat16, enabled=settings.bf16, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(forward(inputs), labels)
        loss.backward()
        optimizer.step()

    if on_gpu:
        wait()
        torch.cuda.set_stream(stream := torch.cuda.Stream())  # The default stream cannot be captured.
    yield
    # cuDNN keeps the algorithms that it times in this eager step, so it must have the GPU to itself.
    compile_seconds = seconds_for(step, 1, wait)
    yield
    if settings.compiled:
        forward = torch.compile(network)
        compile_seconds += seconds_for(step, 3, wait)
    yield
    repeated = step
    if on_gpu:
        seconds_for(step, 3, wait)
        optimizer.zero_grad()
        torch.cuda.reset_peak_memory_stats()  # Leaves out what the tuners borrowed.
    if settings.cuda_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
        repeated = graph.replay
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    yield {
        "device": f"{torch.__version__} on {hardware}",
        "mode": mode,
        "batch_size": batch_size,
        "ms_per_step": median_milliseconds(repeated, wait),
        "compile_seconds": compile_seconds,
        # PyTorch does not count its memory on the CPU.
        "device_bytes": torch.cuda.max_memory_allocated() if on_gpu else None,
    }


def seconds_for(step, count, wait):
    started = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return time.perf_counter() - started


def median_milliseconds(step, wait):
    count = 1
    while seconds_for(step, count, wait) < ROUND_SECONDS:  # This is also the warm-up.
        count *= 2
    return statistics.median(seconds_for(step, count, wait) for _ in range(ROUNDS)) / count * 1e3


def serve(library, options):
    """Runs a stage for each line of standard input, and answers with a line of JSON."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Drivers print too.
    side = {"cltrain": cltrain_side, "pytorch": pytorch_side}[library](**json.loads(options))
    for _ in STAGES:
        if not sys.stdin.readline():
            return
        print(json.dumps(next(side)), file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
