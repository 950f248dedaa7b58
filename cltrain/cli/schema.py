"""`cltrain schema`"""

from json import dumps

from cltrain.cli.options import Debug, Json
from cltrain.cli.output import print_data


def schema(json: Json = False, debug: Debug = False) -> None:
    """Print the JSON Schema of configs, which gives editors completion."""
    from cltrain.experiment.json_schema import config_schema

    print_data([dumps(config_schema(), indent=None if json else 1) + "\n"])
