"""Plain data to YAML that reads the same under YAML 1.1 and 1.2."""

from typing import Any

import yaml

from cltrain.spec.reader import INTEGER, REAL


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


# With these the dumper quotes text, such as '1e3', that only YAML 1.2 takes for a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:int", INTEGER, list("-+0123456789"))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", REAL, list("-+.0123456789"))


def _map(dumper: _Dumper, data: dict[str, Any]) -> yaml.Node:
    """A component's options go on one line, as people write them."""
    simple = len(data) > 1 and not any(isinstance(value, dict | list) for value in data.values())
    return dumper.represent_mapping("tag:yaml.org,2002:map", data, flow_style=simple)


_Dumper.add_representer(dict, _map)


def write_text(data: Any) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
    )
