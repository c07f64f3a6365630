import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tagspark.cli.app import app
from tagspark.cli.failures import explain_failure
from tagspark.errors import InputError, TagsparkError
from tagspark.spark import properties
from tagspark.spark.java import require_java
from tagspark.spark.session import LazySession, require_shared
from tagspark.spark.shipping import zip_package
from tagspark.spark.submit import CHECKOUT, build_command


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A site's Spark, whose defaults name a cluster."""
    for name, text in {
        "bin/spark-submit": "",
        "jars/spark-core_2.13-4.3.0.jar": "",
        "conf/spark-defaults.conf": "# a comment\nspark.master  yarn\n",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("SPARK_CONF_DIR", raising=False)
    return tmp_path


def run_script(name, *arguments, **environment):
    command = [CHECKOUT / name, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_every_job_has_its_script():
    assert {path.stem for path in (CHECKOUT / "jobs").glob("*.py")} == set(app.commands)


def test_the_sites_spark_gets_the_options(site):
    arguments = build_command(["--queue", "night", "build", "--work", "a b"]).arguments
    assert arguments[:3] == [str(site / "bin" / "spark-submit"), "--queue", "night"]
    assert arguments[-3:] == [str(CHECKOUT / "jobs" / "build.py"), "--work", "a b"]
    assert not {"--master", "--driver-memory"} & set(arguments)


def test_a_driver_on_the_cluster_gets_the_package_and_no_local_path(site):
    command = build_command(["--deploy-mode", "cluster", "--py-files=mine.zip", "build"])
    assert command.arguments[-2].startswith(f"mine.zip,{site.as_uri()}/tagspark/tagspark-")
    assert command.environment == {}
    assert "--driver-java-options" not in command.arguments
    assert not any(sys.executable in argument for argument in command.arguments)


def test_the_executors_python_does_not_replace_the_drivers(site):
    text = (CHECKOUT / "conf" / "yarn.conf").read_text()
    (site / "yarn.conf").write_text(text.replace("# spark.pyspark.python", "spark.pyspark.python"))
    command = build_command(["--properties-file", str(site / "yarn.conf"), "build"])
    assert command.environment == {"PYSPARK_PYTHON": "/usr/bin/python3.15"}
    assert f"spark.pyspark.driver.python={sys.executable}" in command.arguments


@pytest.mark.parametrize(("driver_exit_code", "expected"), [(0, 0), (3, 3), (None, 1)])
def test_submit_returns_the_exit_code_of_a_kubernetes_driver(spark, site, driver_exit_code, expected):
    """The fake spark-submit logs a pod's status as Spark formats it, and exits with 0 as Spark does."""
    jvm, state = spark.sparkContext._jvm, {}
    if driver_exit_code is not None:
        state["terminated"] = {
            "exitCode": driver_exit_code,
            "reason": "Error",
            "startedAt": "",
            "finishedAt": "",
        }
    pod = jvm.com.fasterxml.jackson.databind.ObjectMapper().readValue(
        json.dumps({"status": {"containerStatuses": [{"name": "driver", "image": "spark", "state": state}]}}),
        jvm.io.fabric8.kubernetes.api.model.Pod().getClass(),
    )
    description = jvm.org.apache.spark.deploy.k8s.KubernetesUtils.containersDescription(pod, 1)
    submit = site / "bin" / "spark-submit"
    submit.write_text(f"#!/bin/sh\necho 'Container final statuses:\n\n{description}' >&2\n")
    submit.chmod(0o755)
    options = ["--properties-file", CHECKOUT / "conf" / "kubernetes.conf", "--master", "k8s://127.0.0.1"]
    result = run_script("submit.sh", *options, "build", TAGSPARK_PYTHON=sys.executable)
    assert result.returncode == expected
    assert "container name: driver" in result.stderr


def test_suggest_starts_no_spark(site):
    assert build_command(["--master", "yarn", "suggest"]).arguments[0] == sys.executable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--remote", "sc://localhost", "build"], "Spark Connect"),
        (["--conf", "spark.api.mode=connect", "build"], "Spark Connect"),
        (["biuld"], "did you mean 'build'"),
        (["--work", "here", "build"], "after the job's name"),
        (["--master"], "needs a value"),
    ],
)
def test_invalid_submissions_are_rejected(site, arguments, message):
    with pytest.raises(InputError, match=message):
        build_command(arguments)


def test_an_old_site_spark_is_rejected(site):
    (site / "jars" / "spark-core_2.13-4.3.0.jar").rename(site / "jars" / "spark-core_2.12-3.5.1-amzn-0.jar")
    with pytest.raises(InputError, match=r"needs Spark 4\.3 or later, but .* has Spark 3\.5\.1"):
        build_command(["build"])


@pytest.fixture
def old_venv(tmp_path):
    """A virtual environment whose Python fails the version check."""
    venv = tmp_path / "venv"
    (venv / "bin").mkdir(parents=True)
    (venv / "pyvenv.cfg").touch()
    (venv / "bin" / "python").symlink_to(shutil.which("false"))
    return venv


def test_an_old_python_is_rejected(old_venv):
    result = run_script("submit.sh", "demo", TAGSPARK_PYTHON=str(old_venv / "bin" / "python"))
    assert result.returncode == 1
    assert "is not Python 3.15" in result.stderr


@pytest.mark.parametrize("created_by_setup", [False, True])
def test_setup_rebuilds_only_its_own_old_environment(old_venv, created_by_setup):
    if created_by_setup:
        (old_venv / "install.log").touch()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # The invalid extra stops pip before it installs anything.
    result = run_script("scripts/setup.sh", "?", TAGSPARK_VENV=str(old_venv), PATH=path, PIP_NO_INDEX="1")
    assert ("rebuilding" if created_by_setup else "needs Python 3.15") in result.stderr
    assert (old_venv / "bin" / "pip").exists() == created_by_setup


def test_the_local_properties_file_shows_the_defaults():
    documented = properties.read_properties(CHECKOUT / "conf" / "local.conf")
    assert len(documented) == 3
    assert documented.items() <= properties.get_local_properties(8, 32 << 30).items()


def test_memory_limits_the_task_count():
    assert properties.get_local_properties(64, 4 << 30)["spark.master"] == "local[4]"


def test_user_properties_are_never_overridden():
    user = {"spark.master": "local[3]", "spark.driver.memory": "2g", properties.JAVA_OPTIONS: "-XX:+UseG1GC"}
    defaults = properties.get_default_properties(user, "test")
    assert defaults.keys() & user.keys() == {properties.JAVA_OPTIONS}
    assert defaults[properties.JAVA_OPTIONS].endswith(" -XX:+UseG1GC")
    assert "ParallelGC" not in defaults[properties.JAVA_OPTIONS]


@pytest.mark.parametrize(("job_name", "is_limited"), [("demo", True), ("refresh", False)])
def test_only_a_short_job_runs_without_the_optimising_compiler(job_name, is_limited):
    defaults = properties.get_default_properties({}, f"tagspark {job_name}")
    assert ("TieredStopAtLevel=1" in defaults[properties.JAVA_OPTIONS]) == is_limited


def test_local_shuffle_files_are_private():
    assert Path(properties.get_default_properties({}, "test")["spark.local.dir"]).stat().st_mode & 0o077 == 0


def test_only_the_pandas_version_warning_is_filtered():
    code = "import tagspark, pyspark.testing.utils, warnings; warnings.warn('other', FutureWarning)"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert re.findall(r"Warning: (.*)", stderr) == ["other"]


@pytest.mark.parametrize(
    ("version", "found"), [("1.8.0_402", "Java 8"), ("11.0.2", "Java 11"), (None, "none")]
)
def test_an_old_or_missing_java_is_explained(tmp_path, monkeypatch, version, found):
    if version:
        java = tmp_path / "bin" / "java"
        java.parent.mkdir()
        java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(TagsparkError, match=f"found {found} in JAVA_HOME.*install Java 17"):
        require_java()


def test_the_shipped_package_imports_alone(tmp_path):
    archive = str(zip_package(tmp_path))
    code = (
        f"import sys; sys.path.insert(0, {archive!r}); import tagspark.errors, importlib.metadata as m; "
        "print(tagspark.errors.__file__, m.version('tagspark'))"
    )
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).startswith(archive)


def test_an_existing_session_is_reused_and_left_running(spark):
    with LazySession("test") as session:
        assert not session.started
        assert session() is spark
    assert spark.range(2).count() == 2


def test_a_directory_that_executors_cannot_read_is_rejected(spark, tmp_path, monkeypatch):
    require_shared(spark, tmp_path / "work")
    collect = type(spark.range(1)).collect

    def collect_without_probe_files(frame):
        for path in tmp_path.glob("*/*"):
            path.unlink()
        return collect(frame)

    monkeypatch.setattr(type(spark.range(1)), "collect", collect_without_probe_files)
    with pytest.raises(InputError, match="executors cannot see"):
        require_shared(spark, tmp_path / "work")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("SPARK_REMOTE", "sc://localhost"), ("SPARK_CONNECT_MODE", "1"), ("SPARK_API_MODE", "connect")],
)
def test_spark_connect_is_rejected_before_spark_starts(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="Spark Connect"):
        LazySession("test")()


def test_an_input_error_in_a_worker_stays_one_line(spark):
    def fail(batches):
        raise InputError("line 3 is wrong")
        yield

    with pytest.raises(Exception, match="line 3") as caught:
        spark.range(1, numPartitions=1).mapInArrow(fail, "id long").collect()
    failure = explain_failure(caught.value)
    assert (str(failure), failure.exit_code) == ("line 3 is wrong", 2)


@pytest.mark.parametrize(
    ("error", "start"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "the disk is full"),
        (
            RuntimeError("Job aborted\nCaused by: java.io.IOException: No space left on device"),
            "the disk is full",
        ),
        (KeyboardInterrupt(), "interrupted"),
        (PermissionError(errno.EACCES, "Permission denied", "/dump"), "/dump: Permission denied"),
        (ModuleNotFoundError("No module named 'pyspark'"), "this job needs Spark"),
        (
            RuntimeError("In a task:\nModuleNotFoundError: No module named 'scipy'"),
            "the executors lack scipy",
        ),
    ],
)
def test_failures_are_explained(error, start):
    assert str(explain_failure(error)).startswith(start)


def test_a_bug_keeps_its_traceback():
    assert explain_failure(KeyError("tags")) is None


def test_a_mistyped_dump_creates_no_work_directory(cli, tmp_path):
    for job in "ingest", "refresh":
        result = cli(job, tmp_path / "typo.jsonl", "--work", tmp_path / "work", "--json")
        assert (result.exit_code, json.loads(result.stdout)["exit"]) == (2, 2)
    assert list(tmp_path.iterdir()) == []
