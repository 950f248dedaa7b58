"""Text and chats, for a language model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, takewhile, tee
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import numpy as np
from pydantic import Field

from cltrain.data.corpus.cache import Facts, tokenized
from cltrain.data.corpus.documents import Documents, corpus_files
from cltrain.data.corpus.packing import Packer
from cltrain.data.description import Target
from cltrain.data.features.tokens import Tokens, language_of
from cltrain.data.images.cache import stamp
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
        schema, splits = self._read(self.path, language, self.length, request.validation, request.seed)
        if self.vocabulary and (size := schema.targets[OUTPUT].outputs) > self.vocabulary:
            raise self.error(f"the model has its own tokenizer, of {size:,} tokens. Remove it.", "vocabulary")
        return RawData(schema, splits)

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        language, about = language_of(schema.features), schema.inputs[INPUT]
        return self._read(path, language, about.shape[0], 0, 0, about.corpus == "packed")[1]["train"]

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> NoReturn:
        self.check_predicts()

    def read_values(self, values: Any, schema: Schema) -> NoReturn:
        self.check_predicts()

    def check_predicts(self) -> NoReturn:
        raise InputError(
            "a language model writes text, and predicts no rows. Use: cltrain generate MODEL PROMPT"
        )

    def _read(
        self,
        path: Path,
        given: Language | None,
        length: int,
        share: float,
        seed: int,
        packed: bool | None = None,
    ) -> tuple[Schema, dict[str, Samples[Array]]]:
        if not (files := corpus_files(path)):
            raise InputError(f"{path}: expected a .txt or .jsonl file, or a folder of them, found none.")
        documents = Documents(files, self.encoding)

        def tokenize() -> tuple[Iterator[Array], Callable[[], Facts]]:
            if packed is False and documents.census[1]:
                raise InputError(f"{path}: it holds chats, and this model is set up for plain text.")
            language = given or train_language(
                _some_texts(documents, share, seed), self.vocabulary or 4096, length
            )
            packer, validation = Packer(language, length, bool(packed or documents.census[1])), []

            def samples() -> Iterator[Array]:
                with progress(f"Tokenizing {path.name}") as report:
                    for number, (sample, validates) in enumerate(
                        packer.samples(documents.divided(share, seed))
                    ):
                        validation.extend([number] * validates)
                        report(number, 0)
                        yield sample

            return samples(), lambda: Facts(
                language=language, packed=packer.apart, validation=validation, overlong=packer.overlong
            )

        stamps = stamp(*(str(each.resolve()) for each in files))
        rows, facts = tokenized(
            (stamps, self.encoding, given or self.vocabulary, share, seed, packed), length, tokenize
        )
        if facts.overlong:
            message = (
                f"{len(facts.overlong):,} of the chats are longer than {length:,} tokens, and are left out: "
                f"{listed([*facts.overlong], 8)}. With 'length: {max(facts.overlong.values())}' all fit."
            )
            if not len(rows):
                raise InputError(message)
            _log.warning("%s", message)
        if not len(rows):
            raise InputError(f"{path}: expected some text, found none.")
        held_out = np.isin(np.arange(len(rows) // 2), facts.validation)
        parts = (
            {"train": ~held_out, "validation": held_out}
            if 0 < held_out.mean() < 1
            else {"train": held_out | True}
        )
        splits = {
            name: Samples({INPUT: choose_rows(rows, firsts)}, {OUTPUT: choose_rows(rows, firsts + 1)})
            for name, chosen in parts.items()
            for firsts in [2 * np.flatnonzero(chosen)]
        }
        return corpus_schema(facts.language, length, facts.packed), splits


def _some_texts(documents: Documents, share: float, seed: int) -> Iterator[str]:
    """Of the training split alone."""
    contents = (each.content for each, validates in documents.divided(share, seed) if not validates)
    texts, again = tee(x if isinstance(x, str) else "\n".join(m["content"] for m in x) for x in contents)
    sizes = takewhile(lambda size: size < _MOST_LEARNED_FROM, accumulate(map(len, again), initial=0))
    return (text for _, text in zip(sizes, texts, strict=False))
