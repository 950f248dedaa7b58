"""Text and chats, for a language model."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile, tee
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import numpy as np
from pydantic import Field

from cltrain.data.corpus.cache import Facts, Tokenizing, tokenized
from cltrain.data.corpus.documents import corpus_files
from cltrain.data.corpus.packing import Packer
from cltrain.data.corpus.splitting import SPLITS, TRAIN, Division, divide
from cltrain.data.description import Target
from cltrain.data.features.tokens import Tokens, language_of
from cltrain.data.images.cache import stamp
from cltrain.data.images.files import warn_left_out
from cltrain.data.rows import choose_rows
from cltrain.data.samples import Samples
from cltrain.data.schema import INPUT, Schema
from cltrain.data.sources.base import BaseSource, RawData, Request
from cltrain.data.tables.layout import Encoding
from cltrain.data.targets.arrays import UnfitTargets
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.interop.huggingface.language import Language, train_language
from cltrain.nn.building.tree import OUTPUT
from cltrain.progress import progress
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
_MOST_LEARNED_FROM = 50_000_000  # Characters. More would hardly change a tokenizer.
_CHARACTERS_A_TOKEN = 3


def corpus_schema(language: Language, length: int, packed: bool = False) -> Schema:
    target = Target(target_shape=(length,), vocabulary=language.tokens.get_vocab_size())
    return Schema({INPUT: Tokens.of(language, length, packed)}, {OUTPUT: target})


class Corpus(BaseSource):
    """Text or chats, from which a language model learns each next token."""

    known_as = ("chats", "chat", "language", "lm", "jsonl")
    hints: ClassVar = dict.fromkeys(("block_size", "context", "max_length", "seq_len"), "length")

    path: Path
    """A .txt file, a .jsonl file whose lines hold `text` or `messages`, or a folder of them."""
    length: Annotated[int, Field(ge=2, le=32_768)] = 256
    """The tokens in a sample. Plain text is cut into such stretches, and shorter chats share one."""
    vocabulary: Annotated[int, Field(ge=257, le=2**20)] | None = None
    """The most tokens of the tokenizer that is trained for a model from scratch; by default 4096."""
    encoding: Encoding = None

    def input_names(self) -> list[str]:
        return [INPUT]

    def read(self, request: Request) -> RawData:
        if request.target_is_input or request.outputs not in ({OUTPUT: None}, {OUTPUT: "classification"}):
            raise UnfitTargets("a corpus is its own target, for the task language_model. Remove the other.")
        language = request.language or language_of(request.stored.features if request.stored else {})
        if language and self.length > language.context:
            raise self.error(f"the model takes up to {language.context:,} tokens. Lower it.", "length")
        raw = self._read(self.path, replace(request, language=language), self.length)
        if self.vocabulary and (size := raw.schema.targets[OUTPUT].outputs) > self.vocabulary:
            raise self.error(f"the model has its own tokenizer, of {size:,} tokens. Remove it.", "vocabulary")
        return raw

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        language, about = language_of(schema.features), schema.inputs[INPUT]
        request = Request(validation=0, language=language)
        *_, (name, samples) = self._read(
            path, request, about.shape[0], about.corpus == "packed"
        ).splits.items()
        if name != "train":
            _log.info("Scoring the %s split of %s", name, path)
        return samples

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> NoReturn:
        self.check_predicts()

    def read_values(self, values: Any, schema: Schema) -> NoReturn:
        self.check_predicts()

    def check_predicts(self) -> NoReturn:
        raise InputError(
            "a language model writes text, and predicts no rows. Use: cltrain generate MODEL PROMPT"
        )

    def _read(self, path: Path, request: Request, length: int, packed: bool | None = None) -> RawData:
        (files, others), given, seen = corpus_files(path), request.language, request.inherited
        if not files:
            raise InputError(f"{path}: expected a .txt or .jsonl file, or a folder of them, found none.")
        warn_left_out(others, "files that are not the corpus's text")

        def tokenize() -> Tokenizing:
            documents = divide(files, self.encoding, request.validation, seen)
            if packed is False and documents.chats:
                raise InputError(f"{path}: it holds chats, and this model is set up for plain text.")
            language = given or train_language(_some_texts(documents), self.vocabulary or 4096, length)
            packer, splits = Packer(language, length, bool(packed or documents.chats)), bytearray()
            trained = np.unique(documents.digests[documents.splits == TRAIN]).astype("<u8").tobytes()

            def samples() -> Iterator[Array]:
                with progress(f"Tokenizing {path.name}") as report:
                    for sample, split in packer.samples(documents):
                        splits.append(split)
                        report(len(splits), 0)
                        yield sample

            return Tokenizing(
                samples(),
                documents.characters // (_CHARACTERS_A_TOKEN * length) + 1,
                lambda: Facts(
                    language=language,
                    packed=packer.apart,
                    splits=bytes(splits),
                    trained=trained,
                    overlong=packer.overlong,
                ),
            )

        stamps = stamp(*(str(Path(each.path).resolve()) for each in files)), [x.relative for x in files]
        split_by = request.validation, hashlib.sha256(seen.tobytes()).digest()
        rows, facts = tokenized(
            (stamps, self.encoding, given or self.vocabulary, split_by, packed), length, tokenize
        )
        if facts.overlong:
            message = (
                f"{len(facts.overlong):,} of the chats are longer than {length:,} tokens, and are left out: "
                f"{listed([*facts.overlong], 8)}. With 'length: {max(facts.overlong.values())}' all fit."
            )
            if TRAIN not in facts.splits:
                raise InputError(message)
            _log.warning("%s", message)
        if TRAIN not in facts.splits:
            raise InputError(f"{path}: expected some text, found none.")
        splits = {
            name: Samples({INPUT: choose_rows(rows, firsts)}, {OUTPUT: choose_rows(rows, firsts + 1)})
            for number, name in enumerate(SPLITS)
            if len(firsts := 2 * np.flatnonzero(np.frombuffer(facts.splits, np.uint8) == number))
        }
        schema = corpus_schema(facts.language, length, facts.packed)
        return RawData(schema, splits, documents=np.frombuffer(facts.trained, "<u8"))


def _some_texts(documents: Division) -> Iterator[str]:
    """Of the training split alone."""
    contents = (each.content for each, split in documents if split == TRAIN)
    texts, again = tee(x if isinstance(x, str) else "\n".join(m["content"] for m in x) for x in contents)
    sizes = takewhile(lambda size: size < _MOST_LEARNED_FROM, accumulate(map(len, again), initial=0))
    return (text for _, text in zip(sizes, texts, strict=False))
