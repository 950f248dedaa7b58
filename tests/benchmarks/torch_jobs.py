"""The jobs of `commands` as a PyTorch user would write them: eager, and for photos in bf16 with a DataLoader.

python -m tests.benchmarks.torch_jobs JOB fit|predict DATA
"""

import os
import re
import sys
from collections import Counter

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(model, batches, held_out, epochs, forward):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(epochs):
        model.train()
        for x, y in batches():
            optimizer.zero_grad()
            nn.functional.cross_entropy(forward(x), y.to(DEVICE, non_blocking=True)).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            print(sum((forward(x).argmax(1).cpu() == y.cpu()).sum().item() for x, y in held_out))
        torch.save(model.state_dict(), "model.pt")


def predict(model, batches, forward):
    model.load_state_dict(torch.load("model.pt"))
    model.eval()
    with torch.no_grad():
        print(len(torch.cat([forward(x).argmax(1) for x, _ in batches]).tolist()))


def photos(command, folder):
    from torchvision import datasets, models
    from torchvision import transforms as t

    model = models.resnet50(num_classes=10).to(DEVICE, memory_format=torch.channels_last)
    plain = datasets.ImageFolder(folder, t.Compose([t.Resize((224, 224)), t.PILToTensor()]))
    changes = t.Compose([t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.PILToTensor()])
    workers = {"num_workers": max(1, os.cpu_count() - 2), "pin_memory": True, "persistent_workers": True}

    def forward(x):
        with torch.autocast(DEVICE, torch.bfloat16):
            x = x.to(DEVICE, non_blocking=True) / 255
            return model(x.contiguous(memory_format=torch.channels_last))

    if command == "predict":
        return predict(model, DataLoader(plain, 64, **workers), forward)
    rows, cut = torch.randperm(len(plain)).tolist(), len(plain) // 10
    varied = Subset(datasets.ImageFolder(folder, changes), rows[cut:])
    batches = DataLoader(varied, 64, shuffle=True, drop_last=True, **workers)
    train(model, lambda: batches, DataLoader(Subset(plain, rows[:cut]), 64, **workers), 3, forward)


def on_tensors(command, model, x, labels):
    model, x, y = model.to(DEVICE), x.to(DEVICE), torch.tensor(labels.factorize(sort=True)[0]).to(DEVICE)
    if command == "predict":
        return predict(model, [(part, None) for part in x.split(4096)], model)
    rows = torch.randperm(len(x), device=DEVICE)
    held_out, kept = rows[: len(x) // 10], rows[len(x) // 10 :]

    def batches():
        return ((x[part], y[part]) for part in kept[torch.randperm(len(kept))].split(128))

    train(model, batches, [(x[held_out], y[held_out])], 10, model)


def table(command, path):
    import pandas

    frame = pandas.read_csv(path)
    x = pandas.get_dummies(frame.drop(columns="label")).astype("float32")
    x = torch.tensor(((x - x.mean()) / x.std()).to_numpy())
    layers = nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    on_tensors(command, nn.Sequential(*layers), x, frame["label"])


def text(command, path):
    import pandas

    frame = pandas.read_csv(path)
    words = [re.findall(r"\w+", each.lower())[:48] for each in frame["text"]]
    ids = {word: n for n, word in enumerate(Counter(word for each in words for word in each), 1)}
    x = torch.tensor([[ids[word] for word in each] + [0] * (48 - len(each)) for each in words])
    bag = nn.EmbeddingBag(len(ids) + 1, 64, padding_idx=0)
    on_tensors(command, nn.Sequential(bag, nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)), x, frame["label"])


if __name__ == "__main__":
    {"photos": photos, "table": table, "text": text}[sys.argv[1]](*sys.argv[2:])
    sys.stdout.flush()
    os._exit(0)  # Joining a DataLoader's workers can take minutes.
