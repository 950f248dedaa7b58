"""The architectures that `pretrained` builds, a module for each family."""

import re

from cltrain.errors import InputError
from cltrain.interop.huggingface.families.base import Family
from cltrain.interop.huggingface.families.bert import Bert, DistilBert, Roberta
from cltrain.interop.huggingface.families.convnext import ConvNext, TimmConvNext
from cltrain.interop.huggingface.families.decoders import Gpt2, Llama
from cltrain.interop.huggingface.families.efficientnet import EfficientNet, MobileNetV3
from cltrain.interop.huggingface.families.resnet import ResNet, TimmResNet
from cltrain.interop.huggingface.families.vit import Dinov2, Vit
from cltrain.interop.huggingface.hub import Repository, Settings

FAMILIES: list[type[Family]] = [
    *(Bert, DistilBert, Roberta, Gpt2, Llama, Vit, Dinov2, ResNet, ConvNext),
    *(TimmResNet, TimmConvNext, EfficientNet, MobileNetV3),
]


class _Kind(Settings):
    model_type: str | None = None
    architecture: str | None = None
    """timm's."""


def family_of(files: Repository) -> Family:
    said = files.settings(_Kind)
    kind = f"timm/{said.architecture}" if said.architecture else said.model_type
    for family in FAMILIES:
        if kind and re.fullmatch(family.kinds, kind):
            return family(files, kind)
    found = f"is of the kind '{kind:.60}'" if kind else "names no 'model_type' in its config.json"
    known = ", ".join(family.title for family in FAMILIES)
    raise InputError(f"{files.source} {found}. The known families are: {known}.")
