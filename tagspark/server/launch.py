"""The supervisor process: it owns the listening socket, and starts and restarts the workers."""

import gc
import ipaddress
import logging
import os
import re
import secrets
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess
lazy from fastapi import FastAPI

from tagspark.errors import InputError, TagsparkError
from tagspark.server.service import ServerOptions, Service, describe_error, warm_up
lazy from tagspark.server.app import create_app

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "TAGSPARK_TOKEN"
_WORKER_TIMEOUT_SECONDS = 30
_SHUTDOWN_TIMEOUT_SECONDS = 10
_RESTART_DELAY_SECONDS = 1
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"default": {"format": "%(asctime)s [%(process)d] %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "default"}},
    "loggers": {
        "tagspark.server": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
    },
}


def get_token() -> str:
    """Return the value of TAGSPARK_TOKEN, or a random token if it is unset or empty."""
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII, without spaces or line breaks")
    return token


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket. Connections wait in its backlog until a worker has started."""
    if not host:  # `bind` would take it for every interface
        raise InputError("--host is empty; give an address, such as 127.0.0.1")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen: {error.strerror}; give another --host or --port") from None
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        logger.warning(f"{host} is not a loopback address, and the server has no TLS: put it behind a proxy")
    return listener


def check_work_directory(options: ServerOptions) -> str:
    """Return the published model's id, or raise the error that every worker would.

    This also creates the store and the compiled kernels' cache, which workers would otherwise race to do.
    """
    with closing(Service(options)) as service:
        return service.suggester.model_id


def create_worker_app(options: ServerOptions) -> FastAPI:
    service = Service(options)
    warm_up(service.suggester)
    return create_app(service, options.token)


def run_workers(listener: socket.socket, worker_count: int, app_factory: Callable[[], FastAPI]) -> None:
    """Serve until SIGINT or SIGTERM. `app_factory` must be picklable: each worker process calls it."""
    gc.collect()  # unmaps the model of `check_work_directory`, which would keep its disk space
    config = uvicorn.Config(
        partial(_create_app_or_exit, app_factory),
        factory=True,
        workers=worker_count,
        ws="none",
        lifespan="on",
        headers=list(_RESPONSE_HEADERS.items()),
        server_header=False,
        proxy_headers=False,
        access_log=False,  # paths have user ids
        log_config=_LOG_CONFIG,
        timeout_worker_healthcheck=_WORKER_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    with tempfile.TemporaryDirectory(prefix="tagspark-metrics-") as metrics_directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        supervisor = Multiprocess(config, [listener])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise TagsparkError("a worker failed to start; its error is in the log above")


def _create_app_or_exit(app_factory: Callable[[], FastAPI]) -> FastAPI:
    """STARTUP_FAILURE stops the whole server; after any other exit code, the supervisor retries."""
    try:
        return app_factory()
    except TagsparkError as error:  # such as a damaged model, while the other workers serve the old one
        logger.error(f"cannot start a worker; retrying: {describe_error(error)}")
        time.sleep(_RESTART_DELAY_SECONDS)
        os._exit(1)  # during a normal exit, the supervisor's health check would wait for its timeout
    except Exception:
        logger.exception("cannot start a worker")
        raise SystemExit(STARTUP_FAILURE) from None
