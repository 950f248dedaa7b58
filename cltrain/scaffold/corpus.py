"""Configs for a language model, from plain text or chats."""

from contextlib import closing, suppress
from itertools import islice

import numpy as np

from cltrain.data.corpus.documents import corpus_files, first_keys, is_json, is_plain_text
from cltrain.data.corpus.splitting import divide
from cltrain.data.images.files import walk_images
from cltrain.data.images.layouts import split_named
from cltrain.data.tables.reader import table_chunks
from cltrain.errors import InputError
from cltrain.interop.huggingface.hub import Repository
from cltrain.interop.huggingface.language import read_language
from cltrain.scaffold.base import Proposal, Request
from cltrain.scaffold.pretrained import USUAL_SECONDS, Choice, seconds_for

MODEL = Choice("HuggingFaceTB/SmolLM2-135M-Instruct", 269, 270e6)
_CONTEXT, _TOKENS_A_STEP, _MOST_MEASURED, _WANTED_STEPS = 8192, 1024, 2000, 150
_CHATS = {"messages"}, {"conversations"}, {"instruction", "output"}, {"prompt", "completion"}
"""The keys of a chat. The corpus refuses all but the first, and says what it takes."""
_FROM_SCRATCH = "gpt: {width: 128, depth: 4, num_heads: 4, dropout: 0.1}", 2.6e6


def _is_corpus(request: Request) -> bool:
    if request.task or request.targets:
        return bool(request.task and request.task.type_name == "language_model")
    if not (files := corpus_files(data := request.data)[0]):
        return False
    if data.is_dir():  # Texts in folders may be sorted by class, and beside photos they are labels.
        places = {folder for file in files for folder in file.folders}
        return all(split_named(x)[0] for x in places) and not any(walk_images(data, quietly=True))
    if is_json(data):
        keys = first_keys(data, request.layout.encoding)
        return any(map(keys.issuperset, _CHATS)) or ("text" in keys and not _has_labels(request))
    return is_plain_text(data) and not _has_labels(request)


def _has_labels(request: Request) -> bool:
    """Whether it reads as a table of several columns."""
    with suppress(InputError), closing(table_chunks(request.data, request.layout)) as chunks:
        names = next(chunks).names
        return len(names) > 1 and not (
            is_json(request.data) and {"label", "target", "class"}.isdisjoint(names)
        )
    return False


def propose_for_corpus(request: Request) -> Proposal | None:
    if not _is_corpus(request):
        return None
    if request.targets:
        raise InputError("a corpus is its own target. Leave out --target.")
    documents = divide(corpus_files(request.data)[0], request.layout.encoding, 0, np.zeros(0, np.uint64))
    if not documents.characters:
        raise InputError(f"{request.data}: expected text in a .txt or .jsonl file, found none.")
    obstacle, chats, length, tokens = MODEL.obstacle(), documents.chats, 256, documents.characters / 3.5
    if chats:
        every = islice(documents, 0, None, len(documents.splits) // _MOST_MEASURED + 1)
        sample = [each.content for each, _ in every if not isinstance(each.content, str)]
        lengths = [sum(len(m["content"]) / 2 + 16 for m in each) for each in sample]
        if not obstacle:
            language = read_language(Repository(MODEL.name), _CONTEXT)
            lengths = [len(language.tokens.encode(language.render(each))) for each in sample]
        length = int(np.clip(-(-max(lengths, default=1) * 1.1 // 64) * 64, 128, 2048))
        tokens = float(np.mean(lengths or [0]) * chats) or tokens
    batch, steps = max(_TOKENS_A_STEP // length, 1), max(int(tokens / _TOKENS_A_STEP), 1)
    if obstacle:
        (layer, operations), rate, wanted = _FROM_SCRATCH, "2e-3", int(np.clip(4000 / steps, 1, 30))
    else:
        layer, operations = f"pretrained: {{weights: {MODEL.name}, lora: 8}}", MODEL.operations
        rate, wanted = "1e-3", int(np.clip(round(_WANTED_STEPS / steps), 1, 4))
    an_epoch = tokens * operations * (3 if obstacle else 2.3)  # LoRA spares the kernels' gradients.
    epochs = int(np.clip(USUAL_SECONDS // seconds_for(an_epoch), 1, wanted))
    options = "".join(f", {each}" for each in request.layout_options({}))
    config = f"""\
data:
  source:
    corpus: {{path: {request.path()}, length: {length}{options}}}
  task: language_model
  batch_size: {batch}
model:
  - {layer}
optimizer:
  adamw: {{lr: {rate}, weight_decay: {0.1 if obstacle else 0}}}
scheduler:
  cosine: {{warmup_steps: {max(epochs * steps // 20, 1)}}}
train:
  epochs: {epochs}
  clip_norm: 1
"""
    found = f"{chats:,} chats" if chats else f"{documents.characters:,} characters of text"
    how = [obstacle] if obstacle else MODEL.findings(epochs * an_epoch)
    return Proposal(config, [f"{request.data}: {found}, for a language model.", *how])
