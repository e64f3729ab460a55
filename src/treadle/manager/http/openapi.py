"""The OpenAPI page, made from the routes' own annotations."""

import re
from typing import Any

import msgspec

from treadle.manager.http.routing import Route
from treadle.model.version import __version__
from treadle.protocol.api import PREFIX, Problem


def openapi_page(routes: list[Route]) -> dict[str, Any]:
    kinds = [Problem, *(kind for route in routes for kind in (route.body, route.query, route.answer) if kind)]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    content = {
        kind: {"content": {"application/json": {"schema": schema}}} for kind, schema in zip(kinds, schemas, strict=True)
    }
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        in_path = re.findall(r"{(\w+)}", route.path)
        in_query = components[route.query.__name__]["properties"] if route.query else {}
        operation = paths.setdefault(PREFIX + route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "description": route.handler.__doc__,
            "parameters": [
                *({"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path),
                *({"name": name, "in": "query", "schema": schema} for name, schema in in_query.items()),
            ],
            "responses": {
                str(route.status): {"description": "Done", **content[route.answer]},
                "default": {"description": "Why not", **content[Problem]},
            },
        }
        if route.body:
            operation["requestBody"] = {"required": True, **content[route.body]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }
