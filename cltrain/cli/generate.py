"""`cltrain generate`"""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cltrain.cli.options import Debug, DeviceChoice, Json
from cltrain.cli.output import console, print_data, print_json, printable
from cltrain.errors import InputError

if TYPE_CHECKING:
    from cltrain.inference.generation.text import Completion, Sampling, Writer

_log = logging.getLogger(__name__)
_CONVERSATION_TOKENS = 2048


def generate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder, a checkpoint or hf:NAME.")],
    prompt: Annotated[
        str | None,
        Argument(metavar="[PROMPT]", help="The text to continue; by default standard input, if piped."),
    ] = None,
    max_tokens: Annotated[int, Option(metavar="N", min=1, help="The most tokens to write.")] = 200,
    temperature: Annotated[
        float,
        Option(metavar="T", min=0, max=100, help="How random the text is. 0 takes the likeliest token."),
    ] = 0.7,
    top_p: Annotated[
        float,
        Option(metavar="P", min=0, max=1, help="Draw only from the likeliest tokens that add up to this."),
    ] = 0.9,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="The same seed gives the same text.")] = None,
    chat: Annotated[
        bool, Option("--chat", help="Answer the prompt as a user's message. With none, hold a conversation.")
    ] = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write text with a language model."""
    from cltrain.engine.devices import start_drivers

    start_drivers(device or "auto")
    from cltrain.inference.generation.text import Sampling, Writer
    from cltrain.inference.loading import load_model

    if temperature != temperature or top_p != top_p:
        raise InputError("--temperature and --top-p must be numbers.")
    is_typed = prompt is None and sys.stdin is not None and sys.stdin.isatty()
    if is_typed and chat and json:
        raise InputError("--json needs a prompt. Give one, or leave --json out to hold a conversation.")
    writer, sampling = (
        Writer(load_model(model, device or "auto")),
        Sampling(max_tokens, temperature, top_p, seed),
    )
    if is_typed and chat:
        return _converse(writer, sampling)
    if prompt is None:
        prompt = "" if is_typed or sys.stdin is None else sys.stdin.read().removesuffix("\n")
    ids = writer.encode([{"role": "user", "content": prompt}] if chat else prompt)
    result = _write(writer, ids, sampling, json)
    if json:
        speed = len(result.tokens) / result.seconds
        print_json(
            {"text": result.text, "tokens": result.tokens, "tokens_per_second": speed, "stop": result.stop}
        )


def _write(writer: "Writer", ids: list[int], sampling: "Sampling", silently: bool = False) -> "Completion":
    from cltrain.inference.generation.text import Completion

    if silently:
        result = writer.complete(ids, sampling)
    else:
        print_data(map(printable, writer.pieces(ids, sampling, result := Completion())))
        print_data(["\n"])
    if result.stop == "context":
        _log.warning(
            "the text stops here, since the model's context of %s tokens is full.",
            f"{writer.language.context:,}",
        )
    return result


def _converse(writer: "Writer", sampling: "Sampling") -> None:
    room, messages = (
        min(_CONVERSATION_TOKENS + sampling.max_tokens, writer.language.context),
        list[dict[str, str]](),
    )
    writer.warm_up(room)
    console(stderr=True).print("Type a message. An empty line ends the conversation.")
    while True:
        try:
            said = input("> ")
        except EOFError:
            return
        if not said.strip():
            return
        messages.append({"role": "user", "content": said})
        while messages[1:] and len(writer.tokens_of(messages)) + min(sampling.max_tokens, room // 2) > room:
            _log.warning("the context is full, so the model forgets the oldest turn.")
            del messages[:2]
        try:
            answer = _write(writer, writer.encode(messages), sampling).text
        except InputError as error:
            _log.warning("%s", error)
            messages.pop()
        else:
            messages.append({"role": "assistant", "content": answer.strip()})
