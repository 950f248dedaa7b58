"""Answers and errors as JSON."""

from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


def json_response(content: Any, status: int = 200) -> Response:
    """NaN, which JSON lacks, becomes null."""
    headers = {"X-Content-Type-Options": "nosniff", **_HEADERS.get(status, {})}
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def error_response(status: int, message: str) -> Response:
    """In OpenAI's form, whose clients then show the message."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return json_response(
        {"error": {"message": message.encode(errors="replace").decode(), "type": kind}}, status
    )
