"""The routes. The event loop only moves bytes: threads parse, encode and decode, and one runs the model."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Executor
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from cltrain.errors import InputError
from cltrain.serve import limits
from cltrain.serve.bodies import COMPLETIONS, Embeddings, Given, Options, Samples, Upload, parse
from cltrain.serve.completions import Completer
from cltrain.serve.embeddings import embeddings
from cltrain.serve.guards import Guarded
from cltrain.serve.limits import Refusal, check_limit, failure
from cltrain.serve.openapi import describe
from cltrain.serve.responses import error_response, json_response
from cltrain.serve.service import Service

_MOST_PARTS = 4 * limits.MOST_FILES
"""Where the parser gives up."""


def application(
    service: Service | Completer, pool: Executor, key: str | None, hosts: Collection[str]
) -> ASGIApp:
    page, schema = _page(), describe(service, bool(key))

    def is_ready() -> bool:
        return service.batcher.ready.done() and not service.batcher.ready.exception()

    async def in_pool(compute: Callable[[], Any]) -> Any:
        if not is_ready():
            raise Refusal(503, "the model is still being compiled. Wait until /health says that it is ready.")
        return await asyncio.get_running_loop().run_in_executor(pool, compute)

    async def answer(compute: Callable[[], Any]) -> Response:
        response: Response = await in_pool(lambda: _attempt(compute))
        return response

    async def home(request: Request) -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _policy(page)})

    async def health(request: Request) -> Response:
        return json_response({"ready": (ready := is_ready())}, 200 if ready else 503)

    async def openapi(request: Request) -> Response:
        return json_response(schema)

    def predicting(service: Service) -> list[Route]:
        async def predict(request: Request) -> Response:
            options = parse(Options, {**request.query_params, "keep": request.query_params.getlist("keep")})
            is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
            body, uploads = await _form(request) if is_form else (await request.body(), ())
            return await answer(
                lambda: {"predictions": service.predict(Given(parse(Samples, body), uploads), options)}
            )

        async def embed(request: Request) -> Response:
            body = await request.body()
            return await answer(lambda: embeddings(service, parse(Embeddings, body)))

        return [
            Route("/predict", predict, methods=["POST"]),
            Route("/v1/embeddings", embed, methods=["POST"]),
        ]

    def completing(completer: Completer) -> list[Route]:
        async def complete(request: Request) -> Response:
            content, kind = await request.body(), COMPLETIONS[request.scope["path"]]
            body = await in_pool(lambda: parse(kind, content))
            accepted = await in_pool(lambda: completer.accept(body))
            if body.stream:
                return StreamingResponse(accepted.events(), media_type="text/event-stream")
            return json_response(await _while_connected(request, accepted.whole()))

        return [Route(path, complete, methods=["POST"]) for path in COMPLETIONS]

    async def models(request: Request) -> Response:
        model = {"id": service.name, "object": "model", "created": 0, "owned_by": "cltrain"}
        return json_response(model if request.path_params else {"object": "list", "data": [model]})

    routes = [
        *(predicting(service) if isinstance(service, Service) else completing(service)),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/health", health),
        Route("/openapi.json", openapi),
        Route("/", home),
    ]
    handlers = dict.fromkeys((InputError, HTTPException, ClientDisconnect), _refused)
    return Guarded(Starlette(routes=routes, exception_handlers=handlers), key, hosts)


async def _form(request: Request) -> tuple[bytes, tuple[Upload, ...]]:
    """A form's `rows` as the JSON body that would hold them, and its files."""
    body, uploads = b"{}", []
    async with request.form(max_files=_MOST_PARTS, max_fields=4, max_part_size=limits.MOST_BYTES) as form:
        check_limit(len(form.getlist("file")), limits.MOST_FILES, "files")
        for name, part in form.multi_items():
            content = part.encode() if isinstance(part, str) else await part.read()
            if name == "rows":
                body = b'{"rows": %s}' % content.removeprefix("\ufeff".encode())
            elif name == "file" and not isinstance(part, str):
                uploads.append(Upload(part.filename or "file", content))
            else:
                raise InputError(
                    f"expected parts named `file`, each with a file's name and bytes, found '{name[:100]}'. "
                    "With curl, write: -F file=@photo.jpg. Options belong in the query."
                )
    return body, tuple(uploads)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Any]) -> Any:
    """Once the body is read, the only message still to come is that the client has left."""
    answer, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    done, pending = await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
    for each in pending:
        each.cancel()
    if answer not in done:
        raise ClientDisconnect
    return answer.result()


def _attempt(compute: Callable[[], Any]) -> Response:
    try:
        return json_response(compute())
    except Exception as error:
        return _refusal(error if isinstance(error, InputError) else failure(error))


async def _refused(request: Request, error: Exception) -> Response:
    return _refusal(error)


def _refusal(error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return error_response(error.status if isinstance(error, Refusal) else 422, str(error))
    if error.status_code == 400:  # The form's parser raised it.
        return error_response(413 if "Too many" in error.detail else 422, error.detail)
    response = error_response(error.status_code, f"{error.detail}. /openapi.json lists what is served.")
    response.headers.update(error.headers or {})
    return response


def _page() -> str:
    return (files(__package__) / "page.html").read_text("utf-8")


def _policy(page: str) -> str:
    """Only the page's own script and style run, and it reaches nothing but this server."""
    own = (
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for tag, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    )
    return "; ".join(
        ["default-src 'none'; connect-src 'self'; img-src blob: data:; frame-ancestors 'none'", *own]
    )
