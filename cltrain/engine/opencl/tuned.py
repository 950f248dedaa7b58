"""The schedules that `cltrain tune` found best, kept by device, driver and shape."""

import json
from dataclasses import asdict
from typing import Any

from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.schedules import SCHEDULES, Schedule
from cltrain.engine.opencl.cache import DeviceCache

_KEY = "tuned schedules"


def read_tuned(cache: DeviceCache) -> dict[str, Schedule]:
    entries: dict[str, dict[str, Any]] = json.loads(cache.get(_KEY) or b"{}")
    try:
        return {key: SCHEDULES[fields.pop("template")](**fields) for key, fields in entries.items()}
    except (KeyError, TypeError):  # Written by a release with other schedules.
        return {}


def write_tuned(cache: DeviceCache, choices: Choices) -> bool:
    entries = {key: {"template": schedule.template, **asdict(schedule)} for key, schedule in choices.items()}
    return cache.put(_KEY, json.dumps(entries).encode())
