"""The schedules that `cltrain tune` found best, kept by device, driver and shape."""

import json
from dataclasses import asdict
from typing import Any

from cltrain.engine.kernels.choice import SCHEDULES, Choices
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.opencl.cache import DeviceCache

_KEY = "tuned schedules"


def as_entries(choices: Choices) -> dict[str, dict[str, Any]]:
    return {key: {"template": schedule.template, **asdict(schedule)} for key, schedule in choices.items()}


def from_entries(entries: dict[str, dict[str, Any]]) -> dict[str, Schedule]:
    copies = {key: dict(fields) for key, fields in entries.items()}
    try:
        return {key: SCHEDULES[fields.pop("template")](**fields) for key, fields in copies.items()}
    except (KeyError, TypeError):  # A checkpoint may name schedules that this release lacks.
        return {}


def read_tuned(cache: DeviceCache) -> dict[str, Schedule]:
    return from_entries(json.loads(cache.get(_KEY) or b"{}"))


def write_tuned(cache: DeviceCache, choices: Choices) -> bool:
    return cache.put(_KEY, json.dumps(as_entries(choices)).encode())
