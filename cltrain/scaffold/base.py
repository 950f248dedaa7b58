"""What `init` is asked, and what a kind of data answers."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cltrain.data.description import Reading, Target
from cltrain.data.features import Feature
from cltrain.data.tables.layout import TableLayout
from cltrain.data.targets.arrays import UnfitTargets
from cltrain.spec.writer import write_text
from cltrain.tasks.base import Task, choose_task


@dataclass(frozen=True)
class Request:
    data: Path
    targets: tuple[str, ...] = ()
    """The columns that `--target` names."""
    home: Path = Path()
    """The folder of the config, which its paths are relative to."""
    layout: TableLayout = field(default_factory=TableLayout)
    """What `--set` says of how a table is written."""
    columns: Mapping[str, Feature] = field(default_factory=dict)
    """The types that `--set columns.NAME=TYPE` gives."""
    task: Task | None = None
    horizon: int | None = None
    series: Mapping[str, str] = field(default_factory=dict)
    """What `--set` says of a table of series, such as its `time` and `id`."""

    @property
    def reading(self) -> Reading | None:
        return self.task.reads if self.task else None

    def task_for(self, target: Target) -> Task:
        task = choose_task(self.task, target, ())
        if task.draws_masks and not target.positions:
            raise UnfitTargets(f"{task.type_name} needs masks, but the targets are {target.summary()}.")
        return task

    def layout_options(self, guessed: Mapping[str, str | int]) -> list[str]:
        """As YAML for the config. With the guesses written down, later commands need not warn of them."""
        options = {**guessed, **self.layout.model_dump(exclude_none=True)}
        return [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in options.items()]

    def path(self, path: Path | None = None) -> str:
        """As YAML for the config; by default the data's path."""
        path = path or self.data
        if path.is_absolute() and not path.resolve().is_relative_to(self.home.resolve()):
            return scalar(path.as_posix())
        try:
            return scalar(Path(os.path.relpath(path.resolve(), self.home.resolve())).as_posix())
        except ValueError:  # On another drive.
            return scalar(path.resolve().as_posix())


@dataclass(frozen=True)
class Proposal:
    config: str
    """Commented YAML. `init` puts the command that trains it on top."""
    findings: Sequence[str] = ()
    """Lines that tell the user what was found."""


Proposer = Callable[[Request], Proposal | None]
"""Gives None for data of another kind, and raises InputError for faulty data of its own."""


def scalar(text: str) -> str:
    """A user's text as YAML, quoted where it would read as something else, also within braces."""
    written = write_text([text]).strip()[1:-1]
    return written if written.isprintable() else json.dumps(text)
