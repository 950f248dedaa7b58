"""Servers on a free port of the loopback, in a thread or as the command."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import requests

from cltrain.inference.loading import load_model
from cltrain.serve.running import Server, listen, service_for, url_of
from cltrain.serve.service import Service

ROOT = Path(__file__).parents[2]


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False  # No proxy comes between.
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=60, **options)

    def predict(self, *paths, params=None, **body):
        response = self.send_samples(*paths, params=params, **body)
        assert response.status_code == 200, response.text
        return response.json()["predictions"]

    def refusal(self, status, *paths, **body):
        return message(self.send_samples(*paths, **body), status)

    def send_samples(self, *paths, params=None, **body):
        if not paths:
            return self.post("/predict", json=body, params=params)
        files = [("file", (str(path), Path(path).read_bytes())) for path in paths]
        fields = {name: json.dumps(each) for name, each in body.items()}
        return self.post("/predict", files=files, data=fields, params=params)


def message(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


@contextmanager
def serving(model, key=None, hosts=(), device="numpy", wait=True):
    """`model` is a path or a Service."""
    service = model if isinstance(model, Service) else service_for(load_model(model, device))
    server = Server(service, key, hosts)
    with listen("127.0.0.1", 0) as listener, Client(url_of(listener)) as client:
        client.service, thread = service, threading.Thread(target=server.run, args=[listener])
        thread.start()
        try:
            if wait:
                service.batcher.ready.result(120)
            yield client
        finally:
            server.stop()
            thread.join()


@contextmanager
def started(*words, module="cltrain", environment=()):
    """A process, once it has printed its address as JSON."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": paths, "CLTRAIN_API_KEY": ""} | dict(environment)
    command = [sys.executable, "-m", module, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
