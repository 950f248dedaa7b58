"""Every component has a case that compares it with PyTorch or scikit-learn.

Each test file of this folder has `COVERS`, which maps a kind of component to the cases that the file runs.
A case is named by the component as a config has it: `"huber: {delta: 0.5}"`.
"""

import importlib
import re
from pathlib import Path

import pytest

import cltrain.experiment.config  # noqa: F401  (Registers every component.)
from cltrain.spec.component import _registries, all_components

# Sources, features and tasks have no peers. tests/data and tests/tasks take real files through them.
OURS = {each.kind for each in all_components() if each.__module__.startswith("cltrain.")}
KINDS = sorted(OURS - {"source", "feature", "task"})


def cases(kind):
    files = sorted(Path(__file__).parent.glob("test_*.py"))
    modules = [importlib.import_module(f"tests.catalogue.{file.stem}") for file in files]
    return [case for module in modules for case in getattr(module, "COVERS", {}).get(kind, ())]


def covered(kind):
    return {re.match(r"\w+", case)[0] for case in cases(kind)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_component_has_a_case(kind):
    # Other tests register components of their own.
    ours = {each.type_name for each in _registries[kind].values() if each.__module__.startswith("cltrain.")}
    assert ours
    assert ours == covered(kind)
