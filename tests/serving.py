"""Real `tagspark serve` processes on loopback, over small models that are built without a JVM."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tagspark.storage.workspace import Workspace
from tests.corpora import build_without_spark, make_photo

CHECKOUT = Path(__file__).parents[1]
TIMEOUT_SECONDS = 120
PHOTOS = [
    make_photo(user, tags, day)
    for user in ("ana", "ben", "cy")
    for day, tags in enumerate([["beach", "sand", "sun"], ["beach", "sea", f"{user}only"], ["city", "night"]])
]


def build_model(work, photos=PHOTOS):
    """Return a complete model that is not yet published."""
    workspace = Workspace.open(work)
    artifact = workspace.begin("model")
    Path(artifact.directory).mkdir(parents=True)
    build_without_spark(photos, Path(artifact.directory))
    return workspace.find("model", artifact.id)


def publish_model(work, photos=PHOTOS):
    model = build_model(work, photos)
    Workspace.open(work).set_current(model)
    return model


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, work, process, log_path, token):
        self.work, self.process, self.log_path = work, process, log_path
        line = process.stdout.readline()
        assert line, log_path.read_text()
        self.page_url = json.loads(line)["url"]
        self.url, _, printed_token = self.page_url.partition("#token=")
        self.token = printed_token or token
        self.headers = {"Authorization": f"Bearer {self.token}"}
        # Without keep-alive, any worker may get any request.
        self.client = httpx2.Client(
            base_url=self.url,
            headers=self.headers,
            timeout=TIMEOUT_SECONDS,
            limits=httpx2.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    def suggest(self, user, tags, **arguments):
        response = self.client.post("/v1/suggest", json={"user": user, "tags": tags} | arguments)
        return response.raise_for_status().json()

    def suggest_tags(self, user, tags, system="profile", **arguments):
        return [each["tag"] for each in self.suggest(user, tags, system=system, **arguments)["suggestions"]]

    def save_photo(self, user, photo_id, tags, **fields):
        response = self.client.put(format_photo_path(user, photo_id), json={"tags": tags} | fields)
        assert response.status_code == 204, response.text

    def delete_photo(self, user, photo_id):
        assert self.client.delete(format_photo_path(user, photo_id)).status_code == 204

    def get_health(self):
        return self.client.get("/healthz").raise_for_status().json()

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def list_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


def format_photo_path(user, photo_id):
    return f"/v1/users/{quote(user, safe='')}/photos/{quote(photo_id, safe='')}"


@contextmanager
def start_server(work, *options, worker_count=1, token=""):
    """Yield a `Server` whose workers have all started."""
    command = [CHECKOUT / "submit.sh", "serve", "--work", work, "--port=0", f"--workers={worker_count}"]
    with tempfile.TemporaryDirectory() as directory, Path(directory, "log").open("w") as log:
        environment = {"TAGSPARK_PYTHON": sys.executable, "TAGSPARK_TOKEN": token, "TMPDIR": directory}
        with subprocess.Popen(
            [*command, "--json", *options],
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | environment,
            start_new_session=True,
        ) as process:
            try:
                server = Server(work, process, Path(log.name), token)
                with server.client:
                    wait_until(lambda: server.log_path.read_text().count("startup complete") == worker_count)
                    yield server
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
