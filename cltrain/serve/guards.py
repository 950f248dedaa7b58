"""What a request must pass before the application sees it: the key, the host's name, and the limits."""

import asyncio
import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cltrain.serve import limits
from cltrain.serve.limits import Refusal, check_limit
from cltrain.serve.responses import error_response

KEY = "CLTRAIN_API_KEY"
_WITHOUT_KEY = ("/", "/health")
"""Neither says anything of the model."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_name(address: str) -> str:
    """Of a Host header, an origin or what a user typed: without a scheme, a port or brackets."""
    name = re.sub(r"^[a-z]+://|/$", "", address.strip().lower())
    return name if re.fullmatch(r"[\da-f]*(:[\da-f]*){2,}", name) else re.sub(r":\d*$", "", name).strip("[].")


class Guarded:
    def __init__(self, app: ASGIApp, key: str | None, allowed_hosts: Collection[str]):
        self._app, self._key, self._hosts = app, key, set(map(host_name, allowed_hosts))
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if not self._key:
                self._check_names(headers)
            elif scope["path"] not in _WITHOUT_KEY:
                _check_key(headers, self._key)
            check_limit(int(headers.get("content-length", 0)), limits.MOST_BYTES, "bytes")
            if scope["method"] == "POST" and self._requests >= limits.MOST_REQUESTS:
                raise _queue_is_full(f"{limits.MOST_REQUESTS:,} requests")
        except Refusal as refusal:
            return await error_response(refusal.status, str(refusal))(scope, receive, send)
        self._requests += 1
        deadline: float | None = asyncio.get_running_loop().time() + limits.BODY_SECONDS
        received = 0

        async def limited() -> Message:
            nonlocal received, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"the body did not arrive within {limits.BODY_SECONDS} seconds.") from None
            if not message.get("more_body"):  # A stream then listens for the client's leaving.
                deadline = None
            length = len(message.get("body", b""))
            received, self._bytes = received + length, self._bytes + length
            check_limit(received, limits.MOST_BYTES, "or more bytes")
            if self._bytes > limits.MOST_QUEUED_BYTES:
                raise _queue_is_full(f"{limits.MOST_QUEUED_BYTES:,} bytes")
            return message

        try:
            await self._app(scope, limited, send)
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - received

    def _check_names(self, headers: Headers) -> None:
        """Any web page can make a browser call the loopback, directly or by pointing its own name at it."""
        for address in (headers.get("host", ""), *headers.getlist("origin")):
            if not is_loopback(name := host_name(address)) and name not in self._hosts:
                raise Refusal(
                    403,
                    f"without a key, the server does not answer to the name '{name[:100]}'. "
                    f"Start it with --allow-host NAME, or with {KEY}.",
                )


def _queue_is_full(limit: str) -> Refusal:
    return Refusal(503, f"the queue is full, at its limit of {limit}. Try again shortly.")


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode("latin-1"), key.encode()):
        raise Refusal(401, f"expected the server's {KEY}, in the header 'Authorization: Bearer KEY'.")
