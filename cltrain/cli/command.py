"""What all commands add to Typer's: plainer help, and advice for flags that are really config keys."""

import sys
from contextlib import redirect_stdout
from contextvars import ContextVar
from typing import IO, Any, cast

from typer.core import TyperCommand, TyperGroup

from cltrain.cli.output import Stream
from cltrain.errors import InputError, for_shell

_COMMON_NAMES = {"data": "source", "dataset": "source", "epoch": "epochs", "num_epochs": "epochs"}
_COMMON_NAMES |= {"batch": "batch_size", "bs": "batch_size", "wd": "weight_decay", "steps": "max_steps"}
command_line: ContextVar[list[str]] = ContextVar("command_line")
"""The arguments, which ranks are started with."""


class _Help:
    def get_params(self, ctx: Any) -> list[Any]:
        params = super().get_params(ctx)  # type: ignore[misc]
        for each in params:
            if getattr(each, "is_flag", False):
                each.metavar = ""  # Typer would show `<bool>`, as if the switch took a value.
        return params

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer prints the help while it parses, and would take a closed pipe for an error."""
        with redirect_stdout(cast(IO[str], Stream(sys.stdout))):
            return super().parse_args(ctx, args)  # type: ignore[misc]


class Group(_Help, TyperGroup):
    pass


class Command(_Help, TyperCommand):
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
            lines.append("a sweep resumes by itself when you repeat its command. Leave out --resume.")
        elif flag.startswith("--") and flag not in flags:
            value = value if equals else "" if following.startswith("--") or "=" in following else following
            if override := _as_override(flag.removeprefix("--").replace("-", "_"), value):
                lines.append(f"{flag} is a config key, not a flag. Write: {for_shell(override)}")
    if lines:
        raise InputError("\n".join(lines))


def _as_override(name: str, value: str) -> str | None:
    if name.startswith("no_"):
        path, is_switch = _find_key(name.removeprefix("no_"))
        if is_switch:
            return f"{path}=false"
    path, is_switch = _find_key(name)
    return path and f"{path}={value or ('true' if is_switch else 'VALUE')}"


def _find_key(name: str) -> tuple[str | None, bool]:
    """The path in a config of a bare name such as `epochs`, and whether that key takes `true`."""
    from cltrain.data.sources import BaseSource
    from cltrain.experiment.config import Experiment
    from cltrain.experiment.data_section import DataSection
    from cltrain.experiment.train_section import TrainSection
    from cltrain.nn import Loss
    from cltrain.optim.optimizers import Optimizer
    from cltrain.optim.schedulers import Scheduler

    if "." in name:
        return name if name.partition(".")[0] in Experiment.model_fields else None, False
    if name == "trials":
        return "sweep.trials", False
    name = _COMMON_NAMES.get(name, name)
    kinds: dict[str, Any] = {
        "optimizer.": Optimizer,
        "scheduler.": Scheduler,
        "loss.": Loss,
        "data.source.": BaseSource,
    }
    sections: list[tuple[str, Any]] = [("", Experiment), ("train.", TrainSection), ("data.", DataSection)]
    sections += [(prefix, each) for prefix, kind in kinds.items() for each in kind.registered().values()]
    for prefix, options in sections:
        for key in (name, options.aliases.get(name), options.hints.get(name)):
            if key and (field := options.model_fields.get(key)):
                return prefix + key, isinstance(field.default, bool) or key in ("amp", "ema", "stream")
    return None, False
