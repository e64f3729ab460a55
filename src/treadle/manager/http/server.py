"""From a request to a route and back: the token, the limits, and errors as JSON."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from treadle import __version__
from treadle.config.json_file import explain_invalid
from treadle.manager.http import cluster_routes, job_routes, node_routes, people_routes
from treadle.manager.http.openapi import openapi_page
from treadle.manager.http.routing import Call, Route
from treadle.manager.http.strangers import Strangers
from treadle.manager.term import Term
from treadle.model.errors import InputError, TreadleError
from treadle.model.principal import Principal
from treadle.protocol.api import MAX_BODY_BYTES, PREFIX, STATUS_OF_ERROR, Health, Problem

ROUTES: Final = [*job_routes.routes, *cluster_routes.routes, *node_routes.routes, *people_routes.routes]
BODY_TIMEOUT_S: Final = 15.0
IDLE_CONNECTION_S: Final = 30.0

log = logging.getLogger(__name__)
# A malformed request is the caller's fault, and has been answered.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class HttpServer:
    def __init__(
        self,
        term: Callable[[], Term],
        identify: Callable[[str], Principal | None],
        stop: asyncio.Event,
        is_open: asyncio.Event,
    ) -> None:
        self.last_request_at = 0.0
        self._term = term
        self._identify = identify
        self._stop = stop
        self._is_open = is_open
        self._strangers = Strangers()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
        """Gives the protocol factory to listen with."""
        app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_errors_as_json])
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/openapi.json", _openapi)
        for route in ROUTES:
            app.router.add_route(route.method, PREFIX + route.path, partial(self._serve, route))
        runner = web.AppRunner(
            app,
            access_log=None,
            logger=log,
            keepalive_timeout=IDLE_CONNECTION_S,
            shutdown_timeout=1,
            auto_decompress=False,
        )
        await runner.setup()

        def accept() -> asyncio.Protocol:
            assert runner.server is not None
            connection = runner.server()
            self._strangers.arrived(connection)
            return connection

        try:
            yield accept
        finally:
            await runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        self._term()
        return _json(Health("ok", __version__))

    async def _serve(self, route: Route, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        who = self._identify(token.strip()) if scheme.lower() == "bearer" else None
        if who is None:
            problem = Problem(
                "the token is missing, wrong, expired or revoked; it is sent as `Authorization: Bearer TOKEN`"
            )
            return _json(problem, 401, {"WWW-Authenticate": "Bearer"})
        self._strangers.recognise(request.protocol)
        self.last_request_at = time.monotonic()
        arguments: dict[str, Any] = dict(request.match_info)
        if route.query:
            arguments["query"] = _parse(route.query, partial(msgspec.convert, dict(request.query), strict=False))
        if route.body:
            arguments["body"] = _parse(route.body, partial(msgspec.json.decode, await _read_body(request) or b"{}"))
        await self._is_open.wait()
        call = Call(self._term(), who, request.headers, self._stop)
        call.authorize(route.action, await call.job_target(arguments["job"]) if "job" in arguments else None)
        return _json(await route.handler(call, **arguments), route.status)


async def _openapi(request: web.Request) -> web.Response:
    return _json(openapi_page(ROUTES))


async def _read_body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            return await request.read()
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise web.HTTPRequestTimeout(text=f"the body did not arrive whole within {BODY_TIMEOUT_S:g} s") from None


def _parse(kind: type, decode: Callable[..., object]) -> object:
    try:
        return decode(type=kind)
    except msgspec.ValidationError as error:
        raise InputError(explain_invalid(error, kind)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return _json(Problem(error.text or error.reason), error.status, allowed)
    except TreadleError as error:
        status = next((status for kind, status in STATUS_OF_ERROR.items() if isinstance(error, kind)), 503)
        return _json(Problem(str(error).encode(errors="backslashreplace").decode()), status)


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, headers=headers, content_type="application/json"
    )
