"""What requests hold."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from cltrain.errors import InputError

_Stop = Annotated[str, Field(max_length=1000)]
_LACKING = {
    **dict.fromkeys(("n", "best_of"), 1),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "logprobs", "top_logprobs", "echo"), 0),
    **{"tools": [], "functions": [], "logit_bias": {}, "response_format": {"type": "text"}, "suffix": ""},
}
"""Options of OpenAI's protocol, each with the value that asks for nothing."""


class Upload(NamedTuple):
    name: str
    """As the client calls it. It is never used as a path."""
    content: bytes


class Samples(BaseModel):
    """Give one of `rows`, `texts` and `arrays`."""

    model_config = ConfigDict(extra="forbid")

    rows: list[dict[str, Any]] | None = Field(default=None, min_length=1, fail_fast=True)
    texts: list[str] | None = Field(default=None, min_length=1, fail_fast=True)
    arrays: Any = None


class Options(BaseModel):
    """Those of `cltrain predict`."""

    model_config = ConfigDict(extra="forbid")

    keep: list[str] = []
    probabilities: bool = False
    threshold: float | None = Field(default=None, ge=0, le=1)


class Embeddings(BaseModel):
    """As in OpenAI's protocol. Any `model` is accepted."""

    input: str | list[Any]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class _Generating(BaseModel):
    """As in OpenAI's protocol. What the server lacks is refused where it would change the answer."""

    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=4)] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_lacking(cls, given: Any) -> Any:
        for name, neutral in _LACKING.items() if isinstance(given, dict) else ():
            if given.get(name) not in (None, neutral):
                raise InputError(f"{name}: the server lacks this option. Leave it out.")
        return given


class CompletionRequest(_Generating):
    prompt: str

    @field_validator("prompt", mode="before")
    @classmethod
    def _unlisted(cls, prompt: Any) -> Any:
        """Some clients always send a list."""
        return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


class ChatRequest(_Generating):
    messages: list[dict[str, Any]] = Field(fail_fast=True)

    @field_validator("messages")
    @classmethod
    def _in_templates_terms(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """`developer` is the protocol's newer word for `system`."""
        return [x | {"role": "system"} if x.get("role") == "developer" else x for x in messages]


COMPLETIONS: dict[str, type[_Generating]] = {
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatRequest,
}


@dataclass(frozen=True)
class Given:
    """A request's samples. Beside rows, the files are the photos that their cells name."""

    samples: Samples
    files: tuple[Upload, ...] = ()


Body = TypeVar("Body", bound=BaseModel)


def parse(kind: type[Body], content: bytes | dict[str, Any]) -> Body:
    try:
        if isinstance(content, dict):
            return kind.model_validate(content)
        return kind.model_validate_json(content.removeprefix("\ufeff".encode()))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:100] or "the body"
        known = f"expected one of the keys {', '.join(kind.model_fields)}"
        reason = known if first["type"] == "extra_forbidden" else first["msg"]
        is_file = first["type"] == "json_invalid" and kind is Samples
        advice = " A file must come as a part of a form. With curl, write: -F file=@photo.jpg" * is_file
        raise InputError(f"{place}: {reason}.{advice}") from None
