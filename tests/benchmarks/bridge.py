"""Checks and times the bridge from PyTorch. Needs torchvision and transformers.

python -m tests.benchmarks.bridge match resnet18 --device gpu
python -m tests.benchmarks.bridge time resnet18 --device gpu

`match` takes one step of SGD through the bridge, and in eager PyTorch in float32 and in float64. It gives
the distance of both float32 results from the float64 one. `time` gives the step's time in the bridge, in
eager PyTorch and in cltrain's own config for the same network. The first two upload each batch.
"""

import argparse
import copy
import json
import sys
import time
from functools import partial

import torch
from torch import nn

from cltrain.torch import compile_step

VISION = ("resnet18", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "densenet121", "vit_b_16")
LANGUAGE = ("bert", "gpt2", "llama")
OWN_RESNET = """
data:
  source:
    random: {{shape: [{size}, {size}, 3], classes: 1000, samples: {samples}}}
  batch_size: {batch}
  validation: 0
  transforms: []
model: [resnet18, global_avg_pool, dense: $outputs]
loss: cross_entropy
optimizer:
  sgd: {{lr: 0.01, momentum: 0.9}}
amp: "{amp}"
"""


def language_model(name, width=128, depth=2, length=64, batch=4, words=1000):
    """Returns the model, a padded batch and the loss function."""
    import transformers

    sizes = {"vocab_size": words, "hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 4}
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if name == "gpt2":
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**sizes, attn_pdrop=0, n_positions=length)
        )
    elif name == "llama":
        config = transformers.LlamaConfig(**sizes, intermediate_size=2 * width, num_key_value_heads=2)
        model = transformers.LlamaForCausalLM(config)
    else:
        config = transformers.BertConfig(**sizes, intermediate_size=2 * width, attention_probs_dropout_prob=0)
        model = transformers.BertForMaskedLM(config)
    mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
    ids = torch.randint(1, words, (batch, length)) * mask
    x = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}
    return without_dropout(model), (x, None), lambda output, _: output.loss


def vision_model(name, size, batch):
    import torchvision

    model = torchvision.models.get_model(name)
    if name == "vit_b_16":  # Its head starts at zero, which would leave all else without a gradient.
        model = torchvision.models.get_model(name, image_size=size)
        nn.init.normal_(model.heads.head.weight, std=0.02)
    data = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))
    return without_dropout(model), data, nn.functional.cross_entropy


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, nn.Dropout) or type(module).__name__ == "StochasticDepth":
            module.p = 0.0
    return model


def eager_step(model, loss_fn, optimizer, where, dtype, x, y):
    def moved(each):
        return each.to(where, dtype if each.is_floating_point() else None, non_blocking=True)

    optimizer.zero_grad()
    output = model(**{name: moved(v) for name, v in x.items()}) if isinstance(x, dict) else model(moved(x))
    loss = loss_fn(output, y if y is None else moved(y))
    loss.backward()
    optimizer.step()
    return loss.detach()


def sgd(model, lr=0.01):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9)


def match(options, model, data, loss_fn, where):
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    results, start = {}, copy.deepcopy(model.state_dict())
    for name, dtype in (("exact", torch.float64), ("eager", torch.float32)):
        twin = copy.deepcopy(model).to(where, dtype)
        results[name] = (
            float(eager_step(twin, loss_fn, sgd(twin), where, dtype, *data)),
            twin.cpu().state_dict(),
        )
    step, started = compile_step(model, loss_fn, sgd(model), options.device, "off"), time.perf_counter()
    results["bridge"] = float(step(*data)), model.state_dict()
    report = {"first_step_s": round(time.perf_counter() - started, 1), "launches": step.program.launches}
    loss, exact = results.pop("exact")

    def distances(weights, names):
        return torch.stack([(weights[name].double() - exact[name]).norm() for name in names])

    for kind, names in (
        ("weights", dict(model.named_parameters())),
        ("buffers", dict(model.named_buffers())),
    ):
        names = [name for name in names if name in exact and exact[name].is_floating_point()]
        for side, (_, weights) in results.items() if names else ():
            # As a share of what the step changed. The last figure is the largest error of one value.
            report[f"{kind}_{side}"] = float(
                distances(weights, names).norm() / distances(start, names).norm()
            )
            report[f"{kind}_{side}_most"] = max(float((weights[x] - exact[x]).abs().max()) for x in names)
    return report | {f"loss_{side}": abs(found / loss - 1) for side, (found, _) in results.items()}


def timed(options, model, data, loss_fn, where):
    from cltrain.experiment.config import parse_experiment
    from cltrain.training.bench import benchmark, median_seconds
    from cltrain.training.plan import plan_run

    twin = copy.deepcopy(model).to(where)
    step, latest = compile_step(model, loss_fn, sgd(model, 1e-3), options.device, options.amp), []

    def milliseconds(function):
        def run():
            latest[:] = [function(*data)]

        run()
        return 1e3 * median_seconds(run, lambda: float(latest[0]), 0.3)

    report = {"device": step.device.name, "amp": step.amp, "bridge_ms": milliseconds(step)}
    report["bridge_launches"] = step.program.launches
    if options.model == "resnet18":
        text = OWN_RESNET.format(
            size=options.size, batch=options.batch, samples=2 * options.batch, amp=step.amp
        )
        own = benchmark(plan_run(parse_experiment(text)), step.device)
        report |= {"own_ms": own.ms_per_step, "own_launches": own.launches_per_step}
    # Eager PyTorch at its best: channels-last, tuned convolutions, pinned batches and the same precision.
    torch.backends.cudnn.benchmark = True
    if options.model in VISION:
        twin.to(memory_format=torch.channels_last)
        data = [each.pin_memory() if where == "cuda" else each for each in data]

    def autocast(*arguments, **keywords):
        with torch.autocast(where, torch.bfloat16, enabled=step.amp != "off"):
            return type(twin).forward(twin, *arguments, **keywords)

    twin.forward = autocast
    eager = partial(eager_step, twin, loss_fn, sgd(twin, 1e-3), where, torch.float32)
    return report | {"eager_ms": milliseconds(eager)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["match", "time"])
    parser.add_argument("model", choices=VISION + LANGUAGE)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--amp", default="auto", help="for `time`")
    parser.add_argument("--size", type=int, default=224, help="of the images")
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.model in VISION:
        made = vision_model(options.model, options.size, options.batch)
    else:
        made = language_model(options.model, batch=options.batch)
    where = "cuda" if options.device in ("gpu", "auto") and torch.cuda.is_available() else "cpu"
    report = (match if options.job == "match" else timed)(options, *made, where)
    rounded = {name: float(f"{x:.3g}") if isinstance(x, float) else x for name, x in report.items()}
    json.dump({"model": options.model, "size": options.size, "batch": options.batch, **rounded}, sys.stdout)
    print()


if __name__ == "__main__":
    main()
