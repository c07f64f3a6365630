"""What every request passes through: authentication, error responses and request metrics."""

import json
import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tagspark.server import metrics
from tagspark.server.service import describe_error
from tagspark.storage.recent import StoreError

logger = logging.getLogger(__name__)


def build_error_response(status_code: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """The JSON is ASCII, since `detail` may quote a lone surrogate."""
    return Response(json.dumps({"detail": detail}), status_code, headers, "application/json")


@dataclass
class AuthenticationMiddleware:
    """Requires the bearer token under /v1/, before the body is read."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode("latin-1")  # `PathId` decodes each id after routing
            if scope["path"].startswith("/v1/") and not self._has_token(Headers(scope=scope)):
                detail = "the header `Authorization: Bearer TOKEN` is missing or wrong"
                app = build_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(token.encode(), self.token.encode())


@dataclass
class MonitoringMiddleware:
    """Counts and times each request, and logs an unhandled exception without user data."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status_code = time.perf_counter(), None

        async def record_and_send(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            await self.app(scope, receive, record_and_send)
        except Exception as error:
            logger.error(f"request failed: {describe_error(error)}")
            if status_code is None:
                code = 503 if isinstance(error, StoreError) else 500
                await build_error_response(code, "see the server's log")(scope, receive, record_and_send)
        route = getattr(scope.get("route"), "name", "none")
        metrics.REQUESTS.labels(route, status_code).inc()
        metrics.LATENCY.labels(route).observe(time.perf_counter() - start_time)
        return None
