import os
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families


def read_metrics(deployment):
    """Return each sample's value by its name, without the prefix, and its last label."""
    text = Path(deployment.workspace.root, "results", "refresh.prom").read_text()
    return {
        (
            sample.name.removeprefix("tagspark_refresh_"),
            *(v for k, v in sample.labels.items() if k != "work"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_each_refresh_leaves_its_metrics(deployment):
    deployment.publish(user_count=30, bad_count=1)
    metrics = read_metrics(deployment)
    assert (metrics["status", "published"], metrics["items", "kept"], metrics["items", "read"]) == (1, 30, 31)
    assert metrics["precision_at_5", "ranked"] == 0.5 and ("duration_seconds", "build") in metrics
    assert metrics["timestamp_seconds", "dump"] == (deployment.dump / "photos.jsonl").stat().st_mtime
    deployment.run("refresh")
    metrics = read_metrics(deployment)
    assert (metrics["status", "unchanged"], metrics["status", "published"], metrics["items", "kept"]) == (
        1,
        0,
        30,
    )
    deployment.write_dump(user_count=2)
    deployment.run("refresh", exit_code=3)
    assert (read_metrics(deployment)["status", "refused"], read_metrics(deployment)["items", "kept"]) == (
        1,
        2,
    )
    deployment.write_photos([])
    deployment.run("refresh", exit_code=2)
    assert read_metrics(deployment)["status", "failed"] == 1


def test_stale_dumps_fail_a_refresh_even_if_they_are_unchanged(deployment):
    setting = "--set", "refresh.max_age=36"
    deployment.publish(*setting)
    os.utime(deployment.dump / "photos.jsonl", (time.time() - 48 * 3600,) * 2)
    (deployment.dump / "_SUCCESS").touch()
    assert (
        "48.0 hours old (refresh.max_age is 36)" in deployment.run("refresh", *setting, exit_code=3)["error"]
    )
    assert deployment.run("refresh", *setting, "--force")["status"] == "unchanged"
    assert deployment.run("refresh")["status"] == "unchanged"


def test_a_refresh_without_any_user_left_says_so(deployment):
    deployment.publish(user_count=2)
    deployment.run("forget", "user0", "user1")
    assert "every user is forgotten" in deployment.run("refresh", exit_code=2)["error"]


def test_a_dry_run_keeps_the_result_of_the_last_ingest(deployment):
    deployment.write_dump()
    deployment.run("ingest")
    result = Path(deployment.workspace.root, "results", "ingest.json")
    expected = result.read_text()
    deployment.write_dump(user_count=3)
    assert deployment.run("ingest", "--dry-run")["kept"] == 3 and result.read_text() == expected
