"""Trains and runs PyTorch models on any OpenCL device. Only this package imports PyTorch.

step = cltrain.torch.compile_step(model, loss_fn, optimizer)
loss = step(x, y)
fast = torch.compile(model.eval(), backend="cltrain")
"""

from cltrain.torch.inference import backend
from cltrain.torch.step import Step, compile_step
from cltrain.torch.trace import Unsupported

__all__ = ["Step", "Unsupported", "backend", "compile_step"]
