"""The HTTP API, on a real server with two workers."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from tagspark import Suggester
from tests.serving import CHECKOUT, format_photo_path, publish_model, start_server

PHOTO_PATH = format_photo_path("dee", "invalid")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    work = tmp_path_factory.mktemp("server")
    publish_model(work)
    with start_server(work, worker_count=2) as server:
        yield server


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"user": "ana", "tags": ["Beach", "Nowhere"], "explain": True},
        {"user": "ana", "tags": {"beach": 1, "city": 3.5}, "system": "profile", "top": 2},
        {"user": "ben", "tags": ["beach", "city"], "weights": [1, 2], "prefix": "S", "exclude": ["sun"]},
        {
            "user": 7,
            "tags": ["x"],
            "history": [["x", "y"], {"tags": ["x", "z"], "title": "A", "photo_id": 1}],
        },
        {"user": "cy", "title": "Sea", "taken_at": "2020-01-02", "latitude": 1, "longitude": 2.5},
    ],
)
def test_the_reply_equals_that_of_suggester(server, arguments):
    expected = Suggester.open(server.work).suggest(**arguments)
    assert expected or not arguments.get("tags")
    assert server.client.post("/v1/suggest", json=arguments).json() == {
        "model": expected.model,
        "unknown_tags": expected.unknown_tags,
        "suggestions": [suggestion._asdict() for suggestion in expected],
    }


def test_a_saved_photo_reaches_every_worker_and_only_its_owner(server):
    def query_others():
        systems = Suggester.open(server.work).systems
        return [server.suggest(user, ["beach"], system=name) for user in ("ben", None) for name in systems]

    expected = query_others()
    server.save_photo("ana", "new", ["beach", "Lisbon 2026"])
    for worker in server.list_workers():
        with suspend_process(worker):  # so the other one answers
            suggestions = server.suggest("ana", ["beach"], system="profile", prefix="lis")["suggestions"]
            assert [each["label"] for each in suggestions] == ["Lisbon 2026"]
    assert len(server.list_workers()) == 2
    assert query_others() == expected
    server.delete_photo("ana", "new")
    assert "lisbon2026" not in server.suggest_tags("ana", ["beach"])


def test_a_photo_is_replaced_and_is_not_its_own_evidence(server):
    server.save_photo("eve", "1", ["a", "old"])
    server.save_photo("eve", "1", ["a", "new"])
    assert server.suggest_tags("eve", ["a"]) == ["new"]
    assert server.suggest_tags("eve", ["a"], photo_id=1) == []
    assert server.suggest_tags("eve", ["a"], history=[{"tags": ["a", "given"], "photo_id": "1"}]) == ["given"]
    assert server.suggest_tags("eve", ["a"], history=[["a", "given"]]) == ["given", "new"]


def test_ids_may_contain_any_character(server):
    photos = [("a/photos/b", "c"), ("a", "b/photos/c"), ("a%2Fb", "?#"), ("a/b", "猫\n"), ("';--\0", " ")]
    for index, (user, photo_id) in enumerate(photos):
        server.save_photo(user, photo_id, ["x", f"tag{index}"])
    assert [server.suggest_tags(user, ["x"]) for user, _ in photos] == [[f"tag{i}"] for i in range(5)]


@pytest.mark.parametrize("template", [None, "Bearer", "Bearer wrong", "Bearer {}x", "Basic {}", "Bearer é"])
def test_every_v1_route_needs_the_token(server, template):
    headers = {"Authorization": template.format(server.token).encode()} if template else {}
    for method, path in ("POST", "v1/suggest"), ("PUT", PHOTO_PATH[1:]), ("DELETE", PHOTO_PATH[1:]):
        request = httpx2.Request(method, server.url + path, headers=headers, content="{invalid")
        response = server.client.send(request)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert server.client.send(httpx2.Request("POST", f"{server.url}%761/suggest", json={})).status_code == 404


def test_the_defaults_are_loopback_a_random_token_and_no_cors(server):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#token=[\w-]{32}", server.page_url)
    assert {each.laddr.ip for each in server.list_workers()[0].net_connections("tcp")} == {"127.0.0.1"}
    headers = {"Origin": "https://example.org", "Access-Control-Request-Method": "POST"}
    for method in "OPTIONS", "POST":
        response = server.client.request(method, "/v1/suggest", headers=headers, json={})
        assert not any(name.startswith("access-control") for name in response.headers)
    for path in "", "static/page.js", "healthz", "metrics", "openapi.json":
        assert (
            server.token
            not in server.client.send(httpx2.Request("GET", server.url + path)).raise_for_status().text
        )
    assert Path(server.work, "recent.sqlite").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("tags", "beach"),
        ("tags", ["a"] * 201),
        ("tags", ["a" * 257]),
        ("tags", ["\ud800"]),
        ("title", "a" * 1001),
        ("description", "a" * 10_001),
        ("taken_at", "yesterday"),
        ("posted_at", 5),
        ("latitude", 91),
        ("latitude", float("nan")),
        ("longitude", 10),
        ("titel", "a"),
        ("top", 0),
        ("top", 101),
        ("top", "5"),
        ("user", ""),
        ("system", "unknown"),
        ("weights", [0]),
        ("history", [["a"]] * 201),
        ("shown_tags", ["a"] * 1001),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_invalid_input_gets_a_422_that_names_the_field(server, field, value):
    body = json.dumps({"tags": ["x", "y"]} | {field: value})
    for method, path in ("POST", "/v1/suggest"), ("PUT", PHOTO_PATH):
        response = server.client.request(
            method, path, content=body, headers={"Content-Type": "application/json"}
        )
        assert response.status_code == 422
        assert field in response.json()["detail"]
    assert server.suggest_tags("dee", ["x"]) == []


@pytest.mark.parametrize(
    ("content", "status_code"),
    [
        (b"{", 422),
        (b"", 422),
        (b'{"\\ud800": 1}', 422),
        (b'{"title": "\xff"}', 400),
        (b"[" * 500_000, 400),
        (b" " * 2**20 + b"{}", 413),
        (iter([b" " * 2**20, b"{}"]), 413),
    ],
    ids=["truncated", "empty", "surrogate", "not UTF-8", "nested", "large", "large and chunked"],
)
def test_a_malformed_body_is_rejected(server, content, status_code):
    response = server.client.post(
        "/v1/suggest", content=content, headers={"Content-Type": "application/json"}
    )
    assert response.status_code == status_code


def test_metrics_sum_all_workers(server):
    def read_counters():
        return [
            server.get_metric("tagspark_requests_total", route="save_photo", status="204"),
            server.get_metric("tagspark_requests_total", route="save_photo", status="422"),
            server.get_metric("tagspark_request_duration_seconds_count", route="save_photo"),
            server.get_metric("tagspark_shown_tags_total"),
            server.get_metric("tagspark_accepted_tags_total"),
        ]

    before = read_counters()
    for worker in server.list_workers():
        with suspend_process(worker):
            server.save_photo(
                "fay", "1", ["a"], shown_tags=["a", "b", "c", "c"], accepted_tags=["a", "typed"]
            )
    server.client.put(PHOTO_PATH, json={})
    assert [new - old for new, old in zip(read_counters(), before, strict=True)] == [2, 1, 3, 6, 2]
    assert server.get_metric("tagspark_model_info", model=Suggester.open(server.work).model_id) == 1
    assert 0 < server.get_metric("tagspark_model_age_seconds") < 1800


def test_logs_and_metrics_have_no_user_data(server):
    server.save_photo("secret", "secret", ["secret"], title="secret", shown_tags=["secret"])
    server.suggest("secret", ["secret"], description="secret")
    server.client.post("/v1/suggest", json={"system": "secret"})
    server.client.get("/secret")
    server.client.get("/static/secret", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    text = server.log_path.read_text() + server.client.get("/metrics").text
    assert "secret" not in text and server.token not in text
    assert "Warning:" not in text and "Traceback" not in text


def test_the_server_imports_no_spark():
    code = "import sys, tagspark.cli, tagspark.server.app; assert 'pyspark' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=CHECKOUT)


def test_the_curl_examples_in_the_docs_work(server):
    text = (CHECKOUT / "docs" / "serving.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^curl .*", text, re.MULTILINE)
    replies = []
    for command in commands:
        command = command.replace("http://127.0.0.1:8000/", server.url).replace(
            "$TAGSPARK_TOKEN", server.token
        )
        arguments = [*shlex.split(command), "--fail", "--silent", "--noproxy", "*"]
        replies.append(subprocess.check_output(arguments, text=True))
    assert "Lisbon 2026" not in replies[0] and "Lisbon 2026" in replies[-1]
