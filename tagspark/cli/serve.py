"""Arguments and start-up of the HTTP server."""

import os
import sys
from functools import partial
from importlib.util import find_spec
from typing import NoReturn
from urllib.parse import quote

import click

from tagspark.cli.app import app, job, print_outcome
from tagspark.errors import TagsparkError
from tagspark.runs.job import Job, Outcome
lazy from tagspark.server import launch
lazy from tagspark.server.service import ServerOptions

_REQUIRED_MODULES = ("fastapi", "prometheus_client", "uvicorn")
_SECONDS_PER_DAY = 86_400


@app.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=8000, show_default=True, help="0 picks a free port."
)
@click.option(
    "--workers", type=click.IntRange(min=1), default=1, show_default=True, help="Processes; one per core."
)
@click.option(
    "--expire-days",
    type=click.FloatRange(min=0, min_open=True),
    default=30,
    show_default=True,
    help="How long a saved photo is kept.",
)
@job
def serve_command(job: Job, host: str, port: int, workers: int, expire_days: float) -> NoReturn:
    """Serve suggestions over HTTP, with a page to try them; without Spark.

    The bearer token is TAGSPARK_TOKEN, or else a random one, which is printed in the page's URL.
    """
    if not all(map(find_spec, _REQUIRED_MODULES)):
        raise TagsparkError("the server is not installed; use ./submit.sh serve, or pip install '.[serve]'")
    token = launch.get_token()
    options = ServerOptions(job.workspace.root, job.overrides, expire_days * _SECONDS_PER_DAY, token)
    model_id = launch.check_work_directory(options)
    with launch.open_listener(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        if not os.environ.get(launch.TOKEN_VARIABLE):
            url += f"#token={quote(token)}"
        print_outcome(Outcome({"url": url, "model": model_id}, f"Serving model {model_id} at {url}"))
        launch.run_workers(listener, workers, partial(launch.create_worker_app, options))
    sys.exit()
