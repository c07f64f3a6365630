"""`runs --rollback`, and what ends a rollback."""

import json
import os
import re
from pathlib import Path

import pytest

from tagspark.runs import refresh


@pytest.fixture
def rolled_back(deployment):
    """The results of two runs, the second of which is rolled back."""
    runs = deployment.publish("--set", "seed=1"), deployment.publish("--set", "seed=1")
    assert deployment.run("runs", "--rollback")["published"] == runs[0]["run"]
    return runs


def test_a_rollback_can_be_undone(deployment, rolled_back):
    assert "no model from before" in deployment.run("runs", "--rollback", exit_code=2)["error"]
    assert deployment.run("runs", "--rollback", rolled_back[1]["run"])["published"] == rolled_back[1]["run"]


@pytest.mark.parametrize("event", ["nothing", "touch", "rename", "upgrade", "forget"])
def test_a_rollback_holds_while_content_and_settings_are_unchanged(
    deployment, rolled_back, event, monkeypatch
):
    path = deployment.dump / "photos.jsonl"
    match event:
        case "touch":
            os.utime(path, (1, 1))
        case "rename":
            path.rename(path.with_stem("renamed"))
        case "upgrade":
            monkeypatch.setattr(refresh, "FORMAT_VERSION", 99)
        case "forget":
            deployment.run("forget", "user1")
    for _ in range(2):
        assert deployment.run("refresh", "--set", "seed=1")["model"] == rolled_back[0]["model"]
    assert deployment.get_states() == ["published", "kept"]


def test_changed_content_ends_a_rollback(deployment, rolled_back):
    assert deployment.publish("--set", "seed=1")["status"] == "published"
    assert f"the photos changed since run {rolled_back[1]['run']}" in deployment.stderr


@pytest.mark.parametrize("arguments", [[], ["--set=seed=2"], ["--set=seed=1", "--set=svd.rank=7"]])
def test_changed_settings_end_a_rollback(deployment, rolled_back, arguments):
    assert deployment.run("refresh", *arguments)["status"] == "published"
    assert "the settings changed" in deployment.stderr


def test_a_damaged_model_does_not_end_a_rollback(deployment, rolled_back):
    Path(rolled_back[0]["model"], "users").unlink()
    assert "damaged" in deployment.run("refresh", "--set", "seed=1", exit_code=2)["error"]


def test_an_upgrade_does_not_end_a_rollback_from_a_released_run(cli, released_workspace):
    assert cli("runs", "--rollback", "--work", released_workspace).exit_code == 0
    root = released_workspace.parent
    settings = (root / "settings.toml").read_text()
    (root / "settings.toml").write_text(re.sub(r".*trees.*\n", "", settings))  # the changelog's upgrade step
    result = cli("refresh", root / "dumps", "--config", root / "settings.toml", "--work", released_workspace)
    assert "It was rolled back, and stays so." in result.stdout


@pytest.mark.parametrize(
    ("dump_options", "reason"),
    [
        ({"user_count": 9}, "deleted (1) or made private (0)"),
        ({"private": [2]}, "deleted (0) or made private (1)"),
    ],
)
def test_a_rollback_does_not_serve_withdrawn_photos(deployment, dump_options, reason):
    oldest = deployment.publish()
    for _ in range(2):
        deployment.publish(**dump_options)
    assert reason in deployment.run("runs", "--rollback", oldest["run"], exit_code=3)["error"]
    assert deployment.run("runs", "--rollback", oldest["run"], "--force")["published"] == oldest["run"]


def test_a_rollback_without_the_photos_table_fails_closed(deployment):
    deployment.publish(), deployment.publish()
    deployment.workspace.remove("photos", deployment.workspace.ids("photos")[0])
    assert "cannot be checked" in deployment.run("runs", "--rollback", exit_code=3)["error"]


def test_a_damaged_or_newer_model_is_refused_by_name(deployment):
    first, second = deployment.publish(), deployment.publish()
    Path(first["model"], "users").write_text(" ".join(deployment.get_served_users()).upper())
    assert "users of the model" in deployment.run("runs", "--rollback", exit_code=2)["error"]
    manifest = Path(first["model"], "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    assert "format 99" in deployment.run("runs", "--rollback", exit_code=2)["error"]
    Path(second["model"], "users").unlink()
    assert deployment.run("refresh")["status"] == "published"
