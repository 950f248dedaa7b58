"""Fine-tuning all of MiniLM on the CPU as a whole command, beside transformers with dynamic padding.

python -m tests.benchmarks.hub_speed BANKING.csv [--epochs 2] [--steps N]

Both sides take batches of 32, AdamW, mean pooling and a tenth of the rows for validation, and save the model.
cltrain runs twice, the first time with an empty kernel cache. The weights are downloaded beforehand.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

NAME = "sentence-transformers/all-MiniLM-L6-v2"
CONFIG = f"""\
data: {{source: {{text: {{path: unset, target: category}}}}, batch_size: 32, validation: 0.1}}
model:
  - pretrained: {NAME}
  - global_avg_pool
  - dense: {{units: $outputs, kernel_initializer: {{normal: 0.03}}}}    # as large as PyTorch's
optimizer: {{adamw: {{lr: 1e-4}}}}
device: cpu
"""


def with_transformers(options):
    import torch
    import transformers

    with options.table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    classes, tokenizer = (
        sorted({row["category"] for row in rows}),
        transformers.AutoTokenizer.from_pretrained(NAME),
    )
    encoded = tokenizer([row["text"] for row in rows], truncation=True)["input_ids"]
    samples = [
        {"input_ids": x, "label": classes.index(row["category"])}
        for x, row in zip(encoded, rows, strict=True)
    ]
    train, validation = torch.utils.data.random_split(samples, [0.9, 0.1])
    batches = partial(
        torch.utils.data.DataLoader, batch_size=32, collate_fn=transformers.DataCollatorWithPadding(tokenizer)
    )
    body, head = (
        transformers.AutoModel.from_pretrained(NAME, add_pooling_layer=False),
        torch.nn.Linear(384, len(classes)),
    )
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], 1e-4, fused=True)

    def loss_of(batch):
        labels, mask = batch.pop("labels"), batch["attention_mask"][..., None]
        return torch.nn.functional.cross_entropy(head((body(**batch)[0] * mask).sum(1) / mask.sum(1)), labels)

    for _ in range(options.epochs):
        body.train()
        for batch in islice(batches(train, shuffle=True, drop_last=True), options.steps):
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        with torch.no_grad():
            body.eval()
            print("val_loss", torch.stack([*map(loss_of, batches(validation))]).mean().item())
    body.save_pretrained(options.peer_into)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--steps", type=int, help="for a short trial of one epoch")
    parser.add_argument("--peer-into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_into:
        return with_transformers(options)
    from cltrain.interop.huggingface.hub import FILE, Repository
    from tests.benchmarks.hub_accuracy import timed
    from tests.benchmarks.hub_masks import command

    Repository(NAME).require(FILE)
    with tempfile.TemporaryDirectory() as work:
        (config := Path(work, "net.yaml")).write_text(CONFIG)
        overrides = [f"data.source.path={options.table.absolute()}", f"train.epochs={options.epochs}"]
        overrides += [f"train.max_steps={options.steps}"] * bool(options.steps)
        fit = partial(command, "fit", config, *overrides, env={"CLTRAIN_CACHE_DIR": f"{work}/cache"})
        for label in ("empty cache", "again"):
            result, took = timed(fit, "--out", Path(work, label))
            print(
                f"cltrain, {label}: {took}, val_loss {result['metrics']['val_loss']:.3f}; {result['stages']}",
                flush=True,
            )
        line = [sys.executable, "-m", "tests.benchmarks.hub_speed", *sys.argv[1:], "--peer-into", work]
        print(f"transformers: {timed(subprocess.check_call, line)[1]}")


if __name__ == "__main__":
    main()
