"""`cltrain schema`"""

from json import dumps

from cltrain.cli.options import Debug, Json


def schema(json: Json = False, debug: Debug = False) -> None:
    """Print the JSON Schema of configs, which gives editors completion."""
    from cltrain.model.schema import config_schema

    print(dumps(config_schema(), indent=None if json else 1))
