"""Components that installed packages add, through the entry-point group `cltrain.plugins`."""

import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from traceback import extract_tb

from cltrain.spec import component

GROUP = "cltrain.plugins"
_log = logging.getLogger(__name__)


@cache
def load_plugins() -> None:
    """Imports each plug-in once. A broken one is skipped, so that it stops only the configs that need it."""
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        if fault := _load(entry):
            package = entry.dist.name if entry.dist else entry.name
            component.failed_plugins.append(package)
            _log.warning(
                "the plug-in '%s = %s' of the package %s is left out. %s\n"
                "  Fix it, or run `pip uninstall %s`.",
                *(entry.name, entry.value, package, fault, package),
            )


def _load(entry: EntryPoint) -> str | None:
    """Returns what is wrong with the plug-in, if anything, and then unregisters all its components."""
    before = set(component.all_components())
    fault = None
    try:
        entry.load()
    except (Exception, SystemExit) as error:
        fault = f"Importing it failed{_where(error)}: {type(error).__name__}: {error}"
    added = [each for each in component.all_components() if each not in before]
    for each in added:
        if lacking := sorted(each.__abstractmethods__):
            fault = fault or f"Its {each.kind} '{each.type_name}' lacks the method '{lacking[0]}'."
    if fault:
        for each in added:
            each.unregister()
        return fault
    # It may have been imported before, by the user or by another of the package's entry points.
    packages = {each.__module__.split(".")[0] for each in before}
    if not added and entry.module.split(".")[0] not in packages:
        return "It defines no component: no subclass of cltrain.Layer, cltrain.Loss or another base."
    return None


def _where(error: BaseException) -> str:
    """The plug-in's own line that failed. A syntax error has none, but names its place itself."""
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
