"""Times ResNet-18 from an ONNX file beside the built-in one.

python -m tests.benchmarks.imported [--device gpu] [--batch 128] [--size 224] [--file resnet18.onnx]
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from cltrain.engine import open_device
from cltrain.experiment.config import parse_experiment
from cltrain.training import bench
from cltrain.training.plan import plan_run

NATIVE = "[resnet18, global_avg_pool, dense: $outputs]"
CONFIG = """\
data:
  source:
    random: {{shape: [{size}, {size}, 3], classes: 1000, samples: {batch}}}
  batch_size: {batch}
  validation: 0
model: {model}
optimizer:
  sgd: {{lr: 0.001, momentum: 0.9}}
amp: {amp}
"""


def write_resnet18(path):
    """Node for node as PyTorch exports torchvision's, with its batch norm kept, and for a batch of 1."""
    nodes, weights, generator = [], [], np.random.default_rng(0)

    def weight(values):
        weights.append(onnx.numpy_helper.from_array(values.astype("f4"), f"weight{len(weights)}"))
        return weights[-1].name

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def unit(x, channels, filters, size, stride):
        kernel = generator.standard_normal((filters, channels, size, size), "f4") / (size * channels**0.5)
        x = node("Conv", x, weight(kernel), pads=[size // 2] * 4, strides=[stride] * 2)
        return node("BatchNormalization", x, *(weight(np.full(filters, n)) for n in (1, 0, 0, 1)))

    x = node("Relu", unit("input", 3, 64, 7, 2))
    x, channels = node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), 64
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // channels
        y = unit(node("Relu", unit(x, channels, filters, 3, stride)), filters, filters, 3, 1)
        x = node("Relu", node("Add", y, x if stride == 1 else unit(x, channels, filters, 1, stride)))
        channels = filters
    head = weight(generator.normal(0, 0.02, (1000, 512))), weight(np.zeros(1000))
    x = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), *head, transB=1)
    ends = (
        [helper.make_tensor_value_info(name, 1, shape)]
        for name, shape in (("input", (1, 3, 224, 224)), (x, (1, 1000)))
    )
    graph = helper.make_graph(nodes, "resnet18", *ends, weights)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def experiment(model, batch, size, amp):
    return parse_experiment(CONFIG.format(model=model, batch=batch, size=size, amp=amp))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--amp", default="auto")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--file", type=Path, help="an export of your own, instead of the one written here")
    given = parser.parse_args()
    logging.getLogger("cltrain.data").setLevel(logging.ERROR)  # One batch cannot hold every class.
    device = open_device(given.device)
    print(f"{device.name}, batch {given.batch}, {given.size}x{given.size}")
    with tempfile.TemporaryDirectory() as folder:
        path = given.file or write_resnet18(Path(folder) / "resnet18.onnx")
        for workload in (bench.training, bench.prediction):
            native, imported = (
                bench.measure(
                    workload(plan_run(experiment(model, given.batch, given.size, given.amp)), device)
                )[0]
                for model in (NATIVE, f"[onnx: '{path.absolute()}']")
            )
            print(
                f"{workload.__name__}, amp {native.amp}: built-in {native.ms_per_step:.3f} ms in "
                f"{native.launches_per_step} launches, imported {imported.ms_per_step:.3f} ms in "
                f"{imported.launches_per_step}; ratio {imported.ms_per_step / native.ms_per_step:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
