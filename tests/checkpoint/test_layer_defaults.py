"""A checkpoint stores its layers as they were written, so their defaults are part of the format.

If this fails, a default has changed. Add a migration that writes the old one into stored configs.
"""

import json
from pathlib import Path

from cltrain.experiment import config  # noqa: F401  (registers the layers of other programs)
from cltrain.nn import Layer
from cltrain.spec.values import plain

STORED = Path(__file__).with_name("layer_defaults.json")


def defaults():
    own = {name: x for name, x in Layer.registered().items() if x.__module__.startswith("cltrain.")}
    return {
        name: {
            key: plain(x.get_default(call_default_factory=True))
            for key, x in layer.model_fields.items()
            if not x.is_required()
        }
        for name, layer in sorted(own.items())
    }


def test_no_layer_has_changed_a_default():
    stored, now = json.loads(STORED.read_text(encoding="utf-8")), defaults()
    assert {name: {key: now[name][key] for key in options} for name, options in stored.items()} == stored
