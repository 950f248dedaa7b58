"""What all commands share beyond Typer's: a plain usage line, and advice for flags that are config keys."""

import shlex
from typing import Any

from typer.core import TyperCommand

from cltrain.errors import InputError


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Our metavars have their brackets and dots already, and Typer would add more."""
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        return [*(each.metavar or str(each.name).upper() for each in arguments), "[OPTIONS]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(each.name == "overrides" for each in self.params) and "--help" not in args:
            flags = {flag for each in self.get_params(ctx) for flag in (*each.opts, *each.secondary_opts)}
            _refuse_config_keys(args[: args.index("--")] if "--" in args else args, flags)
        return super().parse_args(ctx, args)


def _refuse_config_keys(words: list[str], flags: set[str]) -> None:
    lines = []
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        flag, equals, value = word.partition("=")
        if flag == "--resume" and "--storage" in flags:
            lines.append("a sweep goes on by itself when its command is repeated. Leave out --resume.")
        elif flag.startswith("--") and flag not in flags:
            value = value if equals else "" if following.startswith("--") or "=" in following else following
            if override := _as_override(flag.removeprefix("--").replace("-", "_"), value):
                lines.append(f"{flag} is no flag, but a key of the config. Write: {shlex.quote(override)}")
    if lines:
        raise InputError("\n".join(lines))


def _as_override(key: str, value: str) -> str | None:
    from cltrain.cli.keys import find_key

    if key.startswith("no_") and (found := find_key(key.removeprefix("no_"))) and found.is_switch:
        return f"{found.path}=false"
    if not (found := find_key(key)):
        return None
    return f"{found.path}={value or ('true' if found.is_switch else 'VALUE')}"
