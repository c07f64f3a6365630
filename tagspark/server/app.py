"""The ASGI application of one worker."""

import asyncio
import gc
import multiprocessing
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tagspark.errors import InputError
from tagspark.server import bodies, metrics
from tagspark.server.middleware import AuthenticationMiddleware, MonitoringMiddleware, build_error_response
from tagspark.server.service import Service

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_RELOAD_INTERVAL_SECONDS = 0.5
_MAX_REPORTED_ERRORS = 5
_PHOTO_PATH = "/v1/users/{user}/photos/{photo}"
_V1_OPTIONS: dict[str, Any] = {
    "openapi_extra": {"security": [{"bearer": []}]},
    "responses": {code: {"model": bodies.ErrorResponse} for code in (400, 401, 404, 422, 503)} | {413: {}},
}


def create_app(service: Service, token: str) -> FastAPI:
    @asynccontextmanager
    async def run_reload_task(_: FastAPI) -> AsyncIterator[None]:
        stop_event = asyncio.Event()
        task = asyncio.create_task(_reload_periodically(service, stop_event))
        yield
        stop_event.set()
        await task
        service.close()

    app = FastAPI(
        title="tagspark",
        version=version("tagspark"),
        lifespan=run_reload_task,
        max_body_size=bodies.MAX_BODY_BYTES,
        exception_handlers={RequestValidationError: _handle_invalid_input, InputError: _handle_invalid_input},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # These pages load scripts from a CDN, and the telemetry records paths and bodies.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(AuthenticationMiddleware, token=token)
    app.add_middleware(MonitoringMiddleware)

    # A query runs on the event loop: it is CPU-bound and short, and a thread would only add latency.
    @app.post("/v1/suggest", response_model=bodies.SuggestResponse, **_V1_OPTIONS)
    async def suggest(body: bodies.SuggestRequest) -> Response:
        """Suggest further tags for a photo, best first."""
        result = service.suggest(**body.model_dump())
        suggestions = [suggestion._asdict() for suggestion in result]
        document = {"model": result.model, "unknown_tags": result.unknown_tags, "suggestions": suggestions}
        return Response(msgspec.json.encode(document), media_type="application/json")

    @app.put(_PHOTO_PATH, status_code=204, response_class=Response, **_V1_OPTIONS)
    def save_photo(user: bodies.PathId, photo: bodies.PathId, body: bodies.SaveRequest) -> None:
        """Save or replace a photo. It affects its owner's next suggestions, and nobody else's."""
        fields = body.model_dump(exclude={"shown_tags", "accepted_tags"}, exclude_none=True)
        service.write_photo(user, photo, fields)
        metrics.SHOWN_TAGS.inc(len(set(body.shown_tags)))
        metrics.ACCEPTED_TAGS.inc(len(set(body.shown_tags).intersection(body.accepted_tags)))

    @app.delete(_PHOTO_PATH, status_code=204, response_class=Response, **_V1_OPTIONS)
    def delete_photo(user: bodies.PathId, photo: bodies.PathId) -> None:
        """Remove a photo from its owner's history, whether it was saved here or is in the model."""
        service.write_photo(user, photo, None)

    @app.get("/healthz")
    async def get_health() -> bodies.HealthResponse:
        model_id = service.suggester.model_id
        return bodies.HealthResponse(status="stale" if service.reload_error else "ok", model=model_id)

    @app.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        return Response(metrics.render_metrics(service), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY), "static")
    app.openapi()["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return app


async def _handle_invalid_input(_: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        errors = error.errors()[:_MAX_REPORTED_ERRORS]
        detail = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors)
    return build_error_response(422, detail)


async def _reload_periodically(service: Service, stop_event: asyncio.Event) -> None:
    supervisor = multiprocessing.parent_process()
    while not stop_event.is_set():
        if supervisor and not supervisor.is_alive():
            signal.raise_signal(signal.SIGTERM)  # an orphaned worker would keep the port
        start_time = time.monotonic()
        if await asyncio.to_thread(service.reload):
            gc.collect()  # unmaps the previous model; on the event loop, no query holds it
        # Each retry verifies the damaged model's files again, so limit retries to a tenth of the time.
        backoff_seconds = 9 * (time.monotonic() - start_time) if service.reload_error else 0
        try:
            await asyncio.wait_for(stop_event.wait(), _RELOAD_INTERVAL_SECONDS + backoff_seconds)
        except TimeoutError:
            continue
