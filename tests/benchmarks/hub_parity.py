"""Each family on real weights, beside transformers or timm: the body's output, and the model as `hf:NAME`.

python -m tests.benchmarks.hub_parity [NAME ...] [--device cpu] [--photo FILE]

Differences are shares of the largest value. Texts are tokenized by each side, and come as one padded batch.
With a photo, each side also decodes, resizes and crops it in its own way.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import cltrain
from cltrain.engine import open_device
from tests.catalogue.running import run
from tests.hub_models import body_of

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
    "timm/convnext_tiny.fb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
]
TEXTS = ["Why hasn't my  NEW card arrived in Zürich yet?", "Good.", "Это отличный фильм, 很好 🙂"]
IMAGES = np.random.default_rng(0).normal(size=(2, 96, 128, 3)).astype("f4")


def apart(found, expected):
    return float(abs(found - np.asarray(expected)).max() / abs(np.asarray(expected)).max())


def our_body(name, x, device):
    network, weights = body_of(name, x.shape[1:], x.dtype.kind == "i")
    return run(device, lambda t: network.forward(t, {"input": t["x"]}).outputs, {"x": x, **weights})["output"]


def compare_texts(name, ours, device):
    given = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    hidden, mask = (
        transformers.AutoModel.from_pretrained(name)(**given).last_hidden_state,
        given["attention_mask"][..., None],
    )
    ids = ours.loaded.reader.read_values(TEXTS, ours.loaded.schema)["text"][:, : mask.shape[1]]
    found = {"body": apart(our_body(name, ids, device) * mask.numpy(), hidden * mask)}
    if "finetuned" in name:
        expected = transformers.AutoModelForSequenceClassification.from_pretrained(name)(**given).logits
    else:
        expected = hidden[:, 0] if "roberta" in name else (hidden * mask).sum(1) / mask.sum(1)
        expected = torch.nn.functional.normalize(expected) if "all-" in name or "e5" in name else expected
    return found | {"hf:": apart(ours.predict(TEXTS), expected)}


def compare_images(name, ours, device, photo):
    x = torch.tensor(IMAGES).permute(0, 3, 1, 2)
    if name.startswith("timm/"):
        import timm

        whole = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        hidden, transform = (
            whole.forward_features(x),
            timm.data.create_transform(**timm.data.resolve_data_config(model=whole)),
        )
        expected = photo and whole(transform(Image.open(photo).convert("RGB"))[None])
    else:
        kind = transformers.AutoModel if "dinov2" in name else transformers.AutoModelForImageClassification
        whole = kind.from_pretrained(name)
        hidden = whole.base_model(x, **({"interpolate_pos_encoding": True} if "vit" in name else {}))[0]
        if expected := photo:
            given = transformers.AutoImageProcessor.from_pretrained(name)(
                Image.open(photo), return_tensors="pt"
            )
            expected = whole(**given)["pooler_output" if "dinov2" in name else "logits"]
    found = {
        "body": apart(
            our_body(name, IMAGES, device), hidden.permute(0, 2, 3, 1) if hidden.ndim == 4 else hidden
        )
    }
    if photo:
        pixels = next(ours.loaded.reader.read_chunks([photo], ours.loaded.schema)).inputs["input"]
        found["photo"] = apart(ours.predict(pixels), expected)
    return found


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--photo", type=Path)
    options = parser.parse_args()
    device, worst = open_device(options.device), 0.0
    transformers.logging.set_verbosity_error()
    for name in options.names:
        ours = cltrain.load(f"hf:{name}", device=options.device)
        found = (
            compare_texts(name, ours, device)
            if ours.loaded.schema.dialect
            else compare_images(name, ours, device, options.photo)
        )
        print(f"{name}: {', '.join(f'{what} {value:.1e}' for what, value in found.items())}", flush=True)
        worst = max(worst, found["body"], found.get("hf:", 0))
    return 0 if worst <= 1e-4 else "a model differs by more than 1e-4"


if __name__ == "__main__":
    sys.exit(main())
