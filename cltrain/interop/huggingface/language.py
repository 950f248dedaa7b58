"""How a language model's text becomes tokens: its tokenizer, its chat template and its special tokens."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, NoReturn

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt

from cltrain.errors import InputError, RunError
from cltrain.formats import reading
from cltrain.interop.huggingface.hub import Repository, Settings
from cltrain.interop.huggingface.tokenizer import read_tokenizer

Messages = Sequence[Mapping[str, Any]]
_END = "<|endoftext|>"
PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


def is_answer(message: Mapping[str, Any]) -> bool:
    """Whether it counts in the loss. In OpenAI's files, a `weight` of 0 marks a turn as only context."""
    return bool(message["role"] == "assistant" and message.get("weight") != 0)


class Language(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    tokenizer: str
    context: PositiveInt
    """The most tokens that the model takes."""
    template: str = PLAIN_TEMPLATE
    special: dict[str, str] = {}
    """Such as `eos_token`, by the names that templates use."""
    ends: tuple[NonNegativeInt, ...] = ()
    """The ids that end a text. The first follows each document in training."""

    @property
    def tokens(self) -> Any:
        """The `tokenizers` library's object."""
        return _opened(self.tokenizer)

    def render(self, messages: Messages, asks: bool = False) -> str:
        """With `asks`, the assistant's turn is begun. Raises a ValueError if the template refuses them."""
        try:
            return str(
                _compiled(self.template).render(messages=messages, add_generation_prompt=asks, **self.special)
            )
        except Exception as error:  # A template is a program, and may raise any kind.
            raise ValueError(f"the model's chat template fails: {error}") from None

    def answers(self, messages: Messages) -> tuple[str, list[tuple[int, int]]]:
        """A chat's text, and where in it each of the assistant's turns starts and ends."""
        text, spans = self.render(messages), []
        for turn in (n for n, each in enumerate(messages) if is_answer(each)):
            before, through = (
                self.render(messages[:turn], asks=True),
                self.render(messages[: turn + 1]).rstrip(),
            )
            if not (text.startswith(through) and through.startswith(before)):
                raise ValueError(
                    "the model's chat template rewrites earlier turns, so its answers cannot be found"
                )
            spans.append((len(before), len(through)))
        return text, spans


@lru_cache(2)
def _opened(text: str) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # The library raises no narrower kind.
        raise InputError(f"the model's tokenizer is damaged: {error}.") from None


@lru_cache(2)
def _compiled(template: str) -> Any:
    """With what transformers offers templates, in Jinja's sandbox, since they come from strangers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    sandbox.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().strftime(form))
    plain = re.sub(
        r"(\{%-?\s*)(end)?generation\b", lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template
    )
    return sandbox.from_string(plain)


_Token = Annotated[str | None, BeforeValidator(lambda x: x.get("content") if isinstance(x, dict) else x)]


class _TokenizerSettings(Settings):
    bos_token: _Token = None
    eos_token: _Token = None
    pad_token: _Token = None
    unk_token: _Token = None
    chat_template: str | list[dict[str, str]] | None = None


class _Ends(Settings):
    eos_token_id: NonNegativeInt | list[NonNegativeInt] | None = None


def read_language(files: Repository, context: int) -> Language:
    tokenizer, said = read_tokenizer(files), files.settings(_TokenizerSettings, "tokenizer_config.json")
    tokens, special = _opened(tokenizer), said.model_dump(exclude={"chat_template"}, exclude_none=True)
    ends = [tokens.token_to_id(special.get("eos_token", ""))]
    for name in ("config.json", "generation_config.json"):
        given = files.settings(_Ends, name).eos_token_id
        ends += given if isinstance(given, list) else [given]
    ids = tuple(each for each in dict.fromkeys(ends) if each is not None and each < tokens.get_vocab_size())
    special.setdefault("eos_token", tokens.id_to_token(ids[0]) if ids else "")
    template = said.chat_template
    if isinstance(template, list):
        template = next((each.get("template") for each in template if each.get("name") == "default"), None)
    with suppress(RunError):  # Offline, and not in the cache.
        if not template and (path := files.find("chat_template.jinja")):
            with reading(path):
                template = path.read_text("utf-8")
    return Language(
        tokenizer=tokenizer, context=context, template=template or PLAIN_TEMPLATE, special=special, ends=ids
    )


def train_language(texts: Iterable[str], vocabulary: int, context: int) -> Language:
    """Byte-pair encoding of bytes, so that any text can be written."""
    from tokenizers import ByteLevelBPETokenizer

    tokens = ByteLevelBPETokenizer()
    tokens.train_from_iterator(texts, vocab_size=vocabulary, special_tokens=[_END], show_progress=False)
    return Language(tokenizer=tokens.to_str(), context=context, special={"eos_token": _END}, ends=(0,))
