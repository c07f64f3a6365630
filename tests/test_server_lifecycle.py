"""A real server through publishes, rollbacks, damage, `forget` and kills."""

import itertools
import os
import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from tagspark import Suggester
from tagspark.storage.workspace import Workspace
from tests.corpora import make_photo
from tests.serving import PHOTOS, build_model, publish_model, start_server, wait_until


def read_store_files(work):
    return b"".join(path.read_bytes() for path in Path(work).glob("recent.sqlite*"))


def get_mapped_model_ids(server):
    processes = psutil.Process(server.process.pid), *server.list_workers()
    paths = (each.path for process in processes for each in process.memory_maps())
    return {Path(path).parent.name for path in paths if ".arrows" in path}


def test_no_request_fails_through_three_publishes_and_a_rollback(cli, tmp_path):
    def publish_version(version):
        model = publish_model(tmp_path, [*PHOTOS, make_photo("ana", ["marker", f"v{version}"], 9)])
        expected_tags[model.id] = [f"v{version}"]
        return model.id

    def send_requests(user):
        for index in itertools.takewhile(lambda _: not stop_event.is_set(), itertools.count()):
            reply = server.suggest("ana", ["marker"], system="profile")
            replies.append((reply["model"], [each["tag"] for each in reply["suggestions"]]))
            server.save_photo(user, "1", ["x", f"tag{index}"])
            assert server.suggest_tags(user, ["x"]) == [f"tag{index}"]

    def wait_for_model(model_id):
        def has_switched():
            return [model for model, _ in replies[-40:]] == [model_id] * 40

        wait_until(lambda: has_switched() or any(future.done() for future in futures))

    expected_tags, replies, stop_event = {}, [], threading.Event()
    model_ids = [publish_version(0)]
    with start_server(tmp_path, worker_count=2) as server, ThreadPoolExecutor() as executor:
        futures = [executor.submit(send_requests, f"user{index}") for index in range(4)]
        try:
            wait_for_model(model_ids[0])
            for version in 1, 2, 3:
                model_ids.append(publish_version(version))
                if version > 1:
                    Workspace.open(tmp_path).remove("model", model_ids[version - 2])
                wait_for_model(model_ids[-1])
            assert cli("runs", "--work", tmp_path, "--force", "--rollback").exit_code == 0
            wait_for_model(model_ids[2])
        finally:
            stop_event.set()
        for future in futures:
            future.result()
        wait_until(lambda: get_mapped_model_ids(server) == {model_ids[2]})
    assert {model_id for model_id, _ in replies} == set(model_ids)
    assert all(tags == expected_tags[model_id] for model_id, tags in replies)


def test_no_acknowledged_photo_is_lost_after_sigkill(tmp_path):
    def save_photos(thread_index):
        with suppress(httpx2.TransportError):
            for index in itertools.count():
                server.save_photo(user := f"user{thread_index}x{index}", "1", ["x", user])
                acknowledged_users.append(user)

    publish_model(tmp_path)
    acknowledged_users = []
    with start_server(tmp_path, worker_count=2) as server, ThreadPoolExecutor() as executor:
        futures = [executor.submit(save_photos, index) for index in range(4)]
        try:
            wait_until(lambda: len(acknowledged_users) >= 100)
        finally:
            os.killpg(server.process.pid, signal.SIGKILL)
        for future in futures:
            future.result()
    with start_server(tmp_path) as server:
        assert [server.suggest_tags(user, ["x"]) for user in acknowledged_users] == [
            [user] for user in acknowledged_users
        ]
        # A killed worker is replaced, and an orphaned one exits.
        server.list_workers()[0].kill()
        assert server.get_health()["status"] == "ok"
        [worker] = server.list_workers()
        server.process.kill()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)


def test_a_damaged_model_is_not_served_and_forget_still_applies(cli, tmp_path):
    old_model = publish_model(tmp_path)
    with start_server(tmp_path, token="chosen-token") as server:
        assert "#" not in server.page_url
        server.save_photo("ana", "1", ["beach", "anasecret"])
        server.save_photo("ben", "1", ["beach", "bensecret"])
        damaged_model = build_model(tmp_path)
        Path(damaged_model.directory, "vocabulary.arrows").write_bytes(b"damaged")
        Workspace.open(tmp_path).set_current(damaged_model)
        wait_until(lambda: server.get_health() == {"status": "stale", "model": old_model.id})
        assert server.get_metric("tagspark_reload_failed") == 1
        assert {"anaonly", "anasecret"} <= set(server.suggest_tags("ana", ["beach"]))

        assert cli("forget", "ana", "--work", tmp_path).exit_code == 0
        assert b"anasecret" not in read_store_files(tmp_path) and b"bensecret" in read_store_files(tmp_path)
        wait_until(lambda: server.suggest_tags("ana", ["beach"]) == [])
        server.save_photo("ana", "2", ["beach", "anasecret"])
        assert b"anasecret" not in read_store_files(tmp_path)
        assert server.log_path.read_text().count("vocabulary.arrows") == 1

        Workspace.open(tmp_path).set_current(old_model)
        wait_until(lambda: server.get_health()["status"] == "ok")

        Workspace.open(tmp_path).set_current(damaged_model)
        server.list_workers()[0].kill()
        wait_until(lambda: "cannot start a worker; retrying" in server.log_path.read_text())
        new_model = publish_model(tmp_path)
        wait_until(lambda: server.get_health() == {"status": "ok", "model": new_model.id})
        Path(tmp_path, "forget.txt").write_text("ana\nben\n")
        wait_until(lambda: b"bensecret" not in read_store_files(tmp_path))
        server.process.terminate()
        assert server.process.wait() == 0


def test_a_released_work_directory_is_served_and_entries_expire(released_workspace):
    with start_server(released_workspace, "--expire-days=2") as server:
        expected = Suggester.open(released_workspace).suggest("user5")
        assert expected and server.suggest_tags("user5", [], None) == [each.tag for each in expected]
        for age_days in 1, 3:
            server.save_photo("dee", str(age_days), ["x", f"age{age_days}"])
        with closing(sqlite3.connect(released_workspace / "recent.sqlite", autocommit=True)) as database:
            database.execute("UPDATE photos SET saved_at = saved_at - photo_id * 86400")
            assert server.suggest_tags("dee", ["x"]) == ["age1"]
            database.execute("DROP TABLE photos")
        response = server.client.put("/v1/users/dee/photos/1", json={"tags": ["x"]})
        assert response.status_code == 503
        assert "recent.sqlite" in server.log_path.read_text()


@pytest.mark.parametrize(
    ("case", "exit_code", "message"),
    [
        ("no model", 2, "no model in"),
        ("remote", 2, "tagspark fetch"),
        ("port in use", 2, "another --host or --port"),
        ("empty host", 2, "--host is empty"),
        ("invalid token", 2, "TAGSPARK_TOKEN must be"),
        ("newer store", 2, "newer tagspark"),
        ("damaged store", 1, "recent.sqlite: file is not a database"),
    ],
)
def test_a_failed_start_gives_one_message(cli, tmp_path, monkeypatch, case, exit_code, message):
    if case != "no model":
        publish_model(tmp_path)
    monkeypatch.setenv("TAGSPARK_TOKEN", "a b" if case == "invalid token" else "")
    if case == "newer store":
        with closing(sqlite3.connect(tmp_path / "recent.sqlite")) as database:
            database.execute("PRAGMA user_version = 2")
    elif case == "damaged store":
        (tmp_path / "recent.sqlite").write_text("damaged" * 100)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = {"remote": ["--work", "viewfs://unmounted/tags"], "empty host": ["--host", ""]}.get(
            case, []
        )
        result = cli("serve", "--work", tmp_path, "--port", listener.getsockname()[1], *options)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr
