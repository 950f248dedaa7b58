"""Files as netcl writes them, and what its layers compute, in PyTorch."""

import json
from pathlib import Path

import numpy as np


def layer(kind, **args):
    return {"type": kind, "args": args} if args else {"type": kind}


def conv(ins, outs, size=3, **args):
    return layer("Conv2d", in_channels=ins, out_channels=outs, kernel_size=size, **args)


def linear(ins, outs, **args):
    return layer("Linear", in_features=ins, out_features=outs, **args)


POOL, FLATTEN, RELU = layer("MaxPool2d"), layer("Flatten"), layer("ReLU")
CNN = [
    conv(3, 4, pad=1),
    layer("BatchNorm2d", num_features=4, momentum=0.25, eps=0.01),
    RELU,
    POOL,
    conv(4, 6, pad=1, stride=2, bias=False),
    layer("LeakyReLU"),
    FLATTEN,
    layer("Dropout", p=0.25, seed=None),
    linear(24, 7),
    layer("Tanh"),
    linear(7, 5, bias=False),
]


def arrays_for(layers):
    random, arrays = np.random.default_rng(0), {}
    for index, entry in enumerate(layers):
        args, shapes = entry.get("args", {}), {}
        if entry["type"] == "Conv2d":
            outs, size = args["out_channels"], args["kernel_size"]
            shapes = {
                "weight": (outs, args["in_channels"] // args.get("groups", 1), size, size),
                "bias": outs,
            }
        elif entry["type"] == "Linear":
            shapes = {"weight": (args["in_features"], args["out_features"]), "bias": args["out_features"]}
        elif entry["type"] == "BatchNorm2d":
            shapes = dict.fromkeys(("gamma", "beta", "running_mean", "running_var"), args["num_features"])
        for name, shape in shapes.items():
            if name != "bias" or args.get("bias", True):
                values = random.uniform(-0.4, 0.4, shape) + (name in ("gamma", "running_var"))
                arrays[f"{index}:{name}"] = values.astype("f4")
    return arrays


def save_netcl(layers, arrays=None, path="model.netcl", **meta):
    meta = {"type": "Sequential", "config": layers, "version": 2, "format": "netcl.single-file"} | meta
    with Path(path).open("wb") as file:
        np.savez(file, **(arrays or arrays_for(layers)), __netcl_meta__=np.array(json.dumps(meta)))
    return path


def netcl_outputs(torch, layers, x):
    F, arrays, x = torch.nn.functional, arrays_for(layers), torch.tensor(x, dtype=torch.float64)
    for index, entry in enumerate(layers):
        get = entry.get("args", {}).get
        w = {
            k.split(":")[1]: torch.tensor(v).double() for k, v in arrays.items() if k.startswith(f"{index}:")
        }
        match entry["type"]:
            case "Conv2d":
                sliding = get("stride", 1), get("pad", 0), get("dilation", 1), get("groups", 1)
                x = F.conv2d(x, w["weight"], w.get("bias"), *sliding)
            case "Linear":
                x = x @ w["weight"] + w.get("bias", 0)
            case "BatchNorm2d":
                x = F.batch_norm(
                    x, w["running_mean"], w["running_var"], w["gamma"], w["beta"], eps=get("eps", 1e-5)
                )
            case "MaxPool2d":
                x = F.max_pool2d(x, get("kernel_size", 2), get("stride", 2))
            case "LeakyReLU":
                x = F.leaky_relu(x, get("negative_slope", 0.01))
            case "Flatten":
                x = x.flatten(1)
            case "ReLU" | "Sigmoid" | "Tanh":
                x = getattr(torch, entry["type"].lower())(x)
    return x.numpy()
