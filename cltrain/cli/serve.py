"""`cltrain serve`"""

import logging
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from cltrain.cli.options import AsIs, Debug, DeviceChoice, Json, Model, Precision
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError


def serve(
    model: Model,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS", help="Where to listen. Any but the loopback needs a key in CLTRAIN_API_KEY."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="The port to listen on. With 0, any that is free.")
    ] = 8000,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Without a key, also answer to this name. Repeat it for several."),
    ] = None,
    amp: Annotated[Precision, Option(help="Mixed precision, as in a config.")] = Precision.off,
    as_is: AsIs = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Answer HTTP requests with a trained model's predictions."""
    if not all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        raise InputError("serving needs Starlette and uvicorn. Run: pip install 'cltrain[serve]'")
    from cltrain.inference.loading import load_model
    from cltrain.serve.running import Server, api_key, listen, service_for, url_of

    key = api_key(host)
    loaded = load_model(model, device or "auto", amp.value)
    service = service_for(loaded.taking_columns_as_they_are() if as_is else loaded)
    server = Server(service, key, allow_host or ())
    with listen(host, port) as listener:
        url, name = url_of(listener), service.batcher.device.name

        def announce() -> None:
            console(json).print(
                f"Ready. Open {url} to try the model. Programs find its routes in /openapi.json."
            )
            if json:
                print_json({"checkpoint": loaded.path, "url": url, "device": name})

        server.take_over_the_process()
        _warn_once_of_each_kind()
        console(json).print(f"Listening on {url}. Compiling {loaded.path} for {name}.")
        server.run(listener, announce)


def _warn_once_of_each_kind() -> None:
    """Readers warn of odd values, which would fill the log at every request."""
    seen = set[object]()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.msg in seen
        seen.add(record.msg)
        return record.levelno >= logging.ERROR or not was_seen

    for handler in logging.getLogger("cltrain").handlers:
        handler.addFilter(is_new)
