"""Listens on a socket until a signal comes, and then finishes what was accepted."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor

import uvicorn

from cltrain.data.features.tokens import language_of
from cltrain.errors import InputError, RunError
from cltrain.inference.loading import LoadedModel
from cltrain.serve.app import application
from cltrain.serve.completions import Completer
from cltrain.serve.guards import KEY, is_loopback
from cltrain.serve.service import Service

_WORKERS = 64
"""Each waits for its own samples, so there are as many as the largest batch holds."""
_SWITCH_SECONDS = 5e-4
"""The model's thread gives up Python's lock at every launch, and would wait 5 ms for it to come back."""


def service_for(model: LoadedModel) -> Service | Completer:
    return Completer(model) if language_of(model.schema.features) else Service(model)


def api_key(host: str) -> str | None:
    key = os.environ.get(KEY, "").strip() or None
    if key is None and not is_loopback(host):
        raise InputError(
            f"other machines can reach --host '{host}', so the server needs a key. "
            f"Set {KEY} to a long random text, which clients then send as a bearer token."
        )
    return key


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise RunError(
            f"cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error
    # Connections inherit it. Without it, an answer's body waits 40 ms for its header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server:
    def __init__(
        self, service: Service | Completer, key: str | None = None, allowed_hosts: Collection[str] = ()
    ):
        self._batcher, self._pool = service.batcher, ThreadPoolExecutor(_WORKERS, "cltrain-request")
        app = application(service, self._pool, key, allowed_hosts)
        self._server = uvicorn.Server(
            uvicorn.Config(
                app, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False
            )
        )
        for name in ("uvicorn.error", "python_multipart"):  # The client is told of its malformed request.
            logging.getLogger(name).setLevel(logging.ERROR)

    def run(self, listener: socket.socket, when_ready: Callable[[], None] = lambda: None) -> None:
        """Until `stop`. Raises if the model cannot be compiled."""

        def compiled(ready: Future[None]) -> None:
            self.stop() if ready.exception() else when_ready()

        self._batcher.ready.add_done_callback(compiled)
        self._batcher.start()
        try:
            with self._pool:
                self._server.run([listener])
        finally:
            self._batcher.close()
        if self._batcher.ready.done():
            self._batcher.ready.result()

    def stop(self, *_: object) -> None:
        self._server.should_exit = True

    def take_over_the_process(self) -> None:
        """uvicorn raises a signal again once it has stopped, so a clean end would look like a kill."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        # Each request has a thread already, and the tokenizer's own would spin on the model's cores.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.stop)
