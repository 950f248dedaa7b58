"""The layer `pretrained`."""

from typing import ClassVar

from cltrain.interop.huggingface.families import family_of
from cltrain.interop.huggingface.hub import Repository
from cltrain.nn.blocks import Architecture, Published


class PretrainedModel(Published, name="pretrained"):
    """A model from the Hugging Face Hub or a folder, without its head. Training starts from its weights.

    A transformer gives (batch, steps, channels). A convolutional network gives (batch, height, width,
    channels), and offers `NAME.stage1` to `NAME.stage4`, at 1/4 to 1/32 of the size. Its tokenizer or pixel
    statistics come with it.
    """

    known_as = ("hf", "huggingface", "hub", "backbone", "timm", "bert", "distilbert", "roberta", "dinov2")
    hints: ClassVar = {
        **dict.fromkeys(("model", "path", "checkpoint", "repo"), "weights"),
        "revision": "Write it after the name, as 'weights: NAME@REVISION'.",
        "freeze": "Write 'trainable: false'.",
    }

    def architecture(self) -> Architecture:
        return family_of(Repository(self.weights)).architecture()
