"""The process that measures one library on one model, for `compare`."""

import dataclasses
import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from cltrain.data.sources.base import Request
from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.training import bench
from cltrain.training.plan import plan_run
from tests.benchmarks.random_llama import with_lora
from tests.benchmarks.stages import sharing


class TorchMode(NamedTuple):
    channels_last: bool = False
    bf16: bool = False
    cuda_graph: bool = False
    compiled: bool = False
    tf32: bool = True


TORCH_MODES = {
    "eager": TorchMode(),
    "channels-last": TorchMode(channels_last=True),
    "bf16": TorchMode(channels_last=True, bf16=True),
    "float32": TorchMode(tf32=False),
    "graph": TorchMode(channels_last=True, bf16=True, cuda_graph=True),
    "compile": TorchMode(channels_last=True, bf16=True, cuda_graph=True, compiled=True),
}


def cltrain_side(done, model, config, task, batch_size, round_seconds, cores, device, amp):
    logging.getLogger("cltrain.data").setLevel(logging.ERROR)  # Noise need not cover a thousand classes.
    overrides = [f"amp={amp}", f"data.batch_size={batch_size}"]
    with sharing(cores):
        opened = open_device(device)
    with tempfile.TemporaryDirectory() as folder:
        # Training would cut a batch to the samples that there are, while PyTorch's side takes a whole one.
        samples = max(load_experiment(config).data.source.samples, batch_size)
        if model == "llama_lora":
            experiment = with_lora(config, Path(folder), overrides, samples)
        else:
            experiment = load_experiment(config, [*overrides, f"data.source.samples={samples}"])
        workload = (bench.training if task == "train" else bench.prediction)(plan_run(experiment), opened)
    assert workload.batch_size == batch_size
    wait = workload.state.wait
    done(0)
    done()
    started = time.perf_counter()
    program = workload.compile()
    if opened.kind == "cpu":  # PoCL compiles at the first launch. A GPU is left to cuDNN's tuning.
        bench.seconds_for(1, program, wait)
    compile_seconds = time.perf_counter() - started
    done()
    if opened.kind == "gpu":
        compile_seconds += bench.seconds_for(1, program, wait)
    while True:
        seconds = bench.median_seconds(program, wait, round_seconds)
        done(dataclasses.asdict(bench.result_of(workload, program, compile_seconds, seconds)))


class TorchStep:
    """A twin with one batch of its config's noise. Calling it trains on that batch, or predicts it."""

    def __init__(self, model, config, task, batch_size, device, settings):
        import torch

        from tests.peers.held_out_twins import HELD_OUT_TWINS
        from tests.peers.transformer_twins import TRANSFORMER_TWINS
        from tests.peers.twins import TWINS, optimizer_for, torch_batch

        experiment = load_experiment(config)
        source = experiment.data.source.model_copy(update={"samples": batch_size})
        noise = source.read(Request(seed=experiment.seed)).splits["train"]
        self.inputs, self.labels = (each.to(device) for each in torch_batch(source, noise))
        with torch.device(device):
            self.network, shape = (TWINS | HELD_OUT_TWINS | TRANSFORMER_TWINS)[model]()
        assert self.inputs.shape[1:] == shape
        self.network.train(task == "train")
        if settings.channels_last and self.inputs.ndim == 4:
            self.network.to(memory_format=torch.channels_last)
            self.inputs = self.inputs.contiguous(memory_format=torch.channels_last)
        self.optimizer, self.forward = None, self.network
        if task == "train":
            for weight in self.network.parameters():
                if settings.bf16 and weight.ndim == 2 and not weight.requires_grad:  # LoRA's base.
                    weight.data = weight.data.bfloat16()
            self.optimizer = optimizer_for(self.network, device == "cuda" or None, model in TRANSFORMER_TWINS)
            loss = torch.nn.functional.cross_entropy
            if source.next_tokens:
                self.forward = lambda x: loss(self.network(x).flatten(0, 1), self.labels.flatten())
            else:
                self.forward = lambda x: loss(self.network(x), self.labels)
        elif settings.bf16:  # Converted once, where autocast would convert the weights at each call.
            self.network.bfloat16()
            self.inputs = self.inputs.bfloat16() if self.inputs.is_floating_point() else self.inputs
        self._torch, self._device, self._bf16 = torch, device, settings.bf16

    def __call__(self):
        torch = self._torch
        if self.optimizer is None:
            with torch.inference_mode():
                self.forward(self.inputs)
            return
        # Autocast's cache of converted weights cannot be captured in a CUDA graph.
        with torch.autocast(self._device, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            loss = self.forward(self.inputs)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def peak_cpu_bytes(self):
        """What it holds between steps, plus the most that a step has allocated at once."""
        slots = self.optimizer.state.values() if self.optimizer else []
        held = [self.inputs, self.labels, *self.network.state_dict().values()]
        held += [tensor for slot in slots for tensor in slot.values()]
        with self._torch.autograd.profiler.profile(profile_memory=True) as profile:
            self()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
        return sum(tensor.nbytes for tensor in held) + max(accumulate(changes))


def fastest_attention(step):
    """Takes a step, and returns the backend that is fastest for its attention, if it has any."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from triton.testing import do_bench_cudagraph

    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def noting(*operands, **options):
        calls.append(([x.detach() for x in operands], options))
        return attend(*operands, **options)

    with mock.patch("torch.nn.functional.scaled_dot_product_attention", noting):
        step()
    if not calls or calls[0][0][0].dtype != torch.bfloat16:
        return None
    operands, options = calls[0]

    def run():
        leaves = [x.detach().requires_grad_(step.optimizer is not None) for x in operands]
        result = attend(*leaves, **options)
        if step.optimizer is not None:
            torch.autograd.grad(result, leaves, result)

    def milliseconds(backend):
        with sdpa_kernel(backend):
            return do_bench_cudagraph(run, rep=3)

    return min(SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, key=milliseconds)


def pytorch_side(done, model, config, task, batch_size, round_seconds, cores, device, mode):
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(cores))
    import torch

    settings, on_gpu = TORCH_MODES[mode], device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit("this PyTorch sees no CUDA device; `--torch none` times cltrain alone")
    if settings.cuda_graph and not on_gpu:
        sys.exit(f"the mode {mode} needs a CUDA device")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, settings.tf32
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    step = TorchStep(model, config, task, batch_size, device, settings)
    if on_gpu:
        wait()
        torch.cuda.set_stream(stream := torch.cuda.Stream())  # The default stream cannot be captured.
    done(len(list(step.network.modules())) * (3 if task == "train" else 1))
    # cuDNN keeps the algorithms that it times in this eager step, so it must have the GPU to itself.
    compile_seconds = bench.seconds_for(1, step, wait)
    until_exit = ExitStack()
    if backend := on_gpu and fastest_attention(step):
        until_exit.enter_context(torch.nn.attention.sdpa_kernel(backend))
    torch.cuda.empty_cache()  # The other sides need the room.
    done()
    if settings.compiled:
        step.forward = torch.compile(step.forward)
        compile_seconds += bench.seconds_for(3, step, wait)
        torch.cuda.empty_cache()
    done()
    repeated = step
    if on_gpu:
        bench.seconds_for(3, step, wait)
        torch.cuda.reset_peak_memory_stats()  # Leaves out what the tuners borrowed.
    if settings.cuda_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
        repeated = graph.replay
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    about = {"device": f"{torch.__version__} on {hardware}", "mode": mode, "batch_size": batch_size}
    about |= {"compile_seconds": compile_seconds} | ({"attention": backend.name} if backend else {})
    while True:
        milliseconds = bench.median_seconds(repeated, wait, round_seconds) * 1e3
        peak = torch.cuda.max_memory_allocated() if on_gpu else step.peak_cpu_bytes()
        done(about | {"ms_per_step": milliseconds, "device_bytes": peak})
