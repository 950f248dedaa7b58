"""The OpenAPI description of one model's server. The page builds its form from it."""

from typing import Any

from cltrain.data.features import Feature
from cltrain.data.sources.table import TableSource
from cltrain.serve import limits
from cltrain.serve.bodies import COMPLETIONS, Embeddings, Options
from cltrain.serve.completions import Completer
from cltrain.serve.embeddings import gives_embeddings
from cltrain.serve.service import Service

Json = dict[str, Any]
_ERRORS = {
    "401": "The key is missing or wrong.",
    "403": "The host's name is not allowed.",
    "413": "The request is past a limit.",
    "422": "The model cannot read the request.",
    "503": "The server is not ready, or its queue is full.",
}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json, **more: Any) -> Json:
    return {"type": "array", "items": items, **more}


def _answer(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _post(summary: str, bodies: dict[str, Json], answer: Json, **more: Any) -> Json:
    error = _object(error=_object(message={"type": "string"}, type={"type": "string"}))
    responses = {"200": _answer(summary, answer)} | {code: _answer(x, error) for code, x in _ERRORS.items()}
    body = {"required": True, "content": {kind: {"schema": each} for kind, each in bodies.items()}}
    return {"post": {"summary": summary, "requestBody": body, "responses": responses, **more}}


def _cell(feature: Feature | None) -> Json:
    """Where many rows make one sample, as in a series, a column has no feature of its own."""
    cell: Json = {"type": ["string", "number", "boolean", "null"]}
    if feature is None:
        return cell
    cell["description"] = feature.summary()
    if feature.cell_type == "path":
        return cell | {"type": ["string", "null"], "contentEncoding": "base64"}
    return cell | ({"examples": known[:100]} if (known := getattr(feature, "values", ())) else {})


def _prediction_paths(service: Service) -> Json:
    schema, forms, most = service.model.schema, service.forms, service.most_samples
    reader = service.model.reader
    columns = reader.new_table(schema).needed if isinstance(reader, TableSource) else []
    row = {"type": "object", "properties": {name: _cell(schema.features.get(name)) for name in columns}}
    shapes = {
        "rows": _list(row, maxItems=limits.MOST_ROWS),
        "texts": _list({"type": "string", "maxLength": limits.MOST_CHARACTERS}, maxItems=most),
        "arrays": {"type": "object" if len(schema.features) > 1 else "array"},
        "file": _list({"type": "string", "format": "binary"}, maxItems=min(most, limits.MOST_FILES)),
    }
    given = {form: shapes[form] | {"description": content} for form, content in forms.items()}
    properties = {form: each for form, each in given.items() if form != "file"}
    bodies = {"application/json": {"type": "object", "properties": properties, "maxProperties": 1}}
    if "file" in given:
        bodies["multipart/form-data"] = _object(file=given["file"])
    options = Options.model_json_schema()["properties"]
    paths = {
        "/predict": _post(
            "The rows of `cltrain predict --json`.",
            bodies,
            _object(predictions=_list({"type": "object"})),
            parameters=[{"name": name, "in": "query", "schema": each} for name, each in options.items()],
        ),
    }
    if gives_embeddings(service):
        paths["/v1/embeddings"] = _post(
            "Embeddings, in OpenAI's protocol.",
            {"application/json": Embeddings.model_json_schema()},
            _object(data=_list(_object(index={"type": "integer"}, embedding={"type": ["array", "string"]}))),
        )
    return paths


def _completion_paths(completer: Completer) -> Json:
    """The first is the one that suits the model, and that the page tries."""
    answer = _object(choices=_list({"type": "object"}), usage={"type": "object"})
    return {
        path: _post(
            "Text, in OpenAI's protocol.", {"application/json": COMPLETIONS[path].model_json_schema()}, answer
        )
        for path in sorted(COMPLETIONS, reverse=not completer.is_for_chats)
    }


def describe(service: Service | Completer, needs_key: bool) -> Json:
    paths = _prediction_paths(service) if isinstance(service, Service) else _completion_paths(service)
    answers = {"200": {"description": "Ready."}, "503": {"description": "Still compiling."}}
    paths["/health"] = {"get": {"security": [], "responses": answers}}
    return {
        "openapi": "3.1.0",
        "info": {"title": service.name, "version": "1"},
        "paths": paths,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] * needs_key,
    }
