"""Serves a real `ranked` model, fuzzes the API with Schemathesis, and runs the HTTP benchmark briefly."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
from harness import SMALL_MODEL, SUBMIT, assert_that, start_process, submit_job, write_dump

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance,negative_data_rejection"
# Schemathesis seldom generates a valid time, or a user whom the model has.
EXTREME_FIELDS = [
    *(
        {name: time}
        for name in ("taken_at", "posted_at")
        for time in ("0001-01-01T00:00+23:59", "1969-12-31", "9999-12-31T23:59-23:59")
    ),
    {"latitude": 90, "longitude": 180},
    {"latitude": -90, "longitude": -180},
    {"title": "a b " * 250, "description": "猫\0é " * 2500},
    {"tags": [f"{index:a>256}" for index in range(200)]},
    {"tags": ["", "!"]},
]


def check_extreme_values(client: httpx2.Client, user: str, tags: list[str]) -> None:
    status_codes = set()
    for saved_fields, query_fields in itertools.product(EXTREME_FIELDS, repeat=2):
        query = {"user": user, "tags": tags, "explain": True, "top": 100} | query_fields
        status_codes.add(
            client.put(f"v1/users/{user}/photos/1", json={"tags": tags} | saved_fields).status_code
        )
        status_codes.add(client.post("v1/suggest", json=query).status_code)
    assert_that(status_codes == {200, 204}, "values at the limits are saved and answered")


def check_api(work: Path, user: str, tags: list[str]) -> None:
    command = "env", "--unset=TAGSPARK_TOKEN", SUBMIT, "serve", "--work", work, "--port=0", "--json"
    with start_process(*command, stdout=subprocess.PIPE) as process:
        url, token = json.loads(process.stdout.readline())["url"].split("#token=")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            check_extreme_values(client, user, tags)
        command = Path(sys.executable).with_name("schemathesis"), "run", f"{url}openapi.json"
        options = f"--header=Authorization: Bearer {token}", f"--checks={CHECKS}", "--seed=1", "-n", "100"
        result = subprocess.run([*command, *options], cwd=work.parent, check=False)
        assert_that(result.returncode == 0, "Schemathesis finds no 5xx and no departure from the schema")
        process.terminate()
        assert_that(process.wait() == 0, "the server exits with 0 on SIGTERM")


def check_benchmark(work: Path) -> None:
    command = sys.executable, "-m", "benchmarks.http_server", "--work", work, "--seconds=1"
    memory = json.loads(subprocess.check_output(command, cwd=SUBMIT.parent).splitlines()[-2])
    assert_that(0 < memory["model_pss_sum_mb"] < memory["model_rss_sum_mb"] / 2, "workers share the model")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tagspark-server-") as directory:
        dump, work = Path(directory, "dump"), Path(directory, "work")
        query = write_dump(dump, seed=1)[0]
        submit_job("ingest", dump, "--work", work)
        submit_job("build", "--work", work, *SMALL_MODEL)
        check_api(work, query["user_id"], query["tags"])
        check_benchmark(work)


if __name__ == "__main__":
    main()
