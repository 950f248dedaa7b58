"""Which pretrained model reads a column of text, and how it is fine-tuned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cltrain.data.features.text import tokenize
from cltrain.engine.graph.dtypes import Array
from cltrain.scaffold.pretrained import MOST_SECONDS, Choice, Schedule, affordable_epochs, seconds_for

ENGLISH = Choice("sentence-transformers/all-MiniLM-L6-v2", 91, 22e6)
MULTILINGUAL = Choice("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 480, 44e6)
_BATCH_SIZE = 32
_SAMPLE, _LONGEST, _FEWEST_TO_FINE_TUNE = 2000, 256, 100
_HEAD_STEPS, _BODY_STEPS = 800, 1200
# Words such as "a", "in" and "was" are left out, since other languages have them too.
_ONLY_ENGLISH = re.compile(
    r"\b(the|and|you|your|it|that|this|with|from|have|has|had|are|were|been|not|but|can|could|would|should|"
    r"what|why|how|when|where|which|who|they|their|there|she|his|our|get|got|does|did|just|about|if|up|out|"
    r"is my|for my|to my|i am|i'm|i'll|don't|very|please)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TextModel:
    layers: list[str]
    """Those before the head. They end in a vector for each text."""
    training: str
    findings: list[str]
    batch_size: int = _BATCH_SIZE


def is_english(texts: Sequence[str]) -> bool:
    """In doubt it is not, since the multilingual model reads English too."""
    texts = [text for text in texts if text]
    accented = [any(each.isalpha() and not each.isascii() for each in text) for text in texts]
    sentences = [text for text in texts if text.count(" ") >= 5] or texts
    return bool(
        np.mean(accented) < 0.05 and np.mean([bool(_ONLY_ENGLISH.search(x)) for x in sentences]) > 0.7
    )


def choose_text_model(texts: Array) -> TextModel | str:
    """Or else why the model must train from scratch."""
    rows, sample = len(texts), list(texts[:: len(texts) // _SAMPLE + 1])
    choice = ENGLISH if is_english(sample) else MULTILINGUAL
    if obstacle := choice.obstacle():
        return obstacle
    # Rare words are several tokens, and batches are padded.
    tokens = np.mean([min(1.5 * len(tokenize(text)) + 2, _LONGEST) for text in sample])
    forward = float(rows * tokens * choice.operations)
    if seconds_for(forward) > MOST_SECONDS:
        return "A pretrained model would take too long on this device, so this one trains from scratch."
    batches = max(rows // _BATCH_SIZE, 1)
    wanted = int(np.clip(round(_BODY_STEPS / batches), 2, 8)) if rows >= _FEWEST_TO_FINE_TUNE else 0
    body_epochs = affordable_epochs(wanted, forward)
    head_epochs = int(np.clip(round(_HEAD_STEPS / batches), 2 if body_epochs else 8, 40))
    schedule = Schedule(head_epochs, body_epochs, "1e-2", "1e-4" if rows >= 2000 else "5e-5")
    body = schedule.body(choice.name)
    if choice is MULTILINGUAL and body_epochs:
        body += (
            "\n      frozen: [embeddings.words]    # four fifths of its weights, which few texts would reach"
        )
    return TextModel(
        [body, "global_avg_pool"], schedule.training(), choice.findings(schedule.passes * forward)
    )
