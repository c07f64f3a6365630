"""The Spark properties that tagspark sets where the user and the site have set none."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tagspark.errors import InputError
from tagspark.spark import machine
from tagspark.storage.protocol import PRIVATE_DIRECTORY_MODE

# spark-submit's options that take no value.
FLAGS = frozenset({"--verbose", "-v", "--supervise", "--load-spark-defaults"})
JAVA_OPTIONS = "spark.driver.extraJavaOptions"
LOG_OPTION = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"
CLASS_ARCHIVE = Path(sys.prefix, "spark-classes.jsa")
NO_CONNECT = (
    "Spark Connect has no RDDs, which tagspark needs; use a classic session "
    "(unset SPARK_REMOTE and SPARK_CONNECT_MODE; on Databricks, choose dedicated compute)"
)
PROPERTY_BY_OPTION = {
    "--master": "spark.master",
    "--remote": "spark.remote",
    "--name": "spark.app.name",
    "--deploy-mode": "spark.submit.deployMode",
    "--driver-memory": "spark.driver.memory",
    "--driver-java-options": JAVA_OPTIONS,
    "--py-files": "spark.submit.pyFiles",
    "--archives": "spark.archives",
}

_PROPERTY_BY_VARIABLE = {
    "MASTER": "spark.master",
    "DEPLOY_MODE": "spark.submit.deployMode",
    "SPARK_DRIVER_MEMORY": "spark.driver.memory",
}
_MEMORY_BYTES_PER_TASK = 1 << 30
_SHORT_APPS = ("tagspark demo",)


def split_options(arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the leading spark-submit options as (name, value), and the arguments after them."""
    options, remaining = [], list(arguments)
    while remaining and remaining[0].startswith("-") and remaining[0] not in ("-h", "--help", "--version"):
        name, equals, value = remaining.pop(0).partition("=")
        if not equals and name not in FLAGS:
            if not remaining:
                raise InputError(f"{name} needs a value")
            value = remaining.pop(0)
        options.append((name, value))
    return options, remaining


def read_user_properties(options: Sequence[tuple[str, str]], spark_home: Path) -> dict[str, str]:
    """Return the properties that spark-submit will take from the environment, its files and `options`."""
    values = dict(options)
    result = {key: os.environ[name] for name, key in _PROPERTY_BY_VARIABLE.items() if os.environ.get(name)}
    site_file = Path(os.environ.get("SPARK_CONF_DIR") or spark_home / "conf", "spark-defaults.conf")
    if site_file.is_file() and ("--properties-file" not in values or "--load-spark-defaults" in values):
        result |= read_properties(site_file)
    if "--properties-file" in values:
        result |= read_properties(Path(values["--properties-file"]))
    result |= dict(value.partition("=")[::2] for name, value in options if name in ("--conf", "-c"))
    return result | {PROPERTY_BY_OPTION[name]: value for name, value in options if name in PROPERTY_BY_OPTION}


def read_properties(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the Spark properties in {path}: {error.strerror}") from None
    lines = re.sub(r"\\\n\s*", "", text)
    return dict(re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)\s*?$", lines, re.MULTILINE))


def reject_connect(user_properties: Mapping[str, str]) -> None:
    """Raise InputError if `user_properties` or the environment select Spark Connect."""
    api_mode = user_properties.get("spark.api.mode", os.environ.get("SPARK_API_MODE", "")).lower()
    if (
        api_mode == "connect"
        or (api_mode != "classic" and os.environ.get("SPARK_CONNECT_MODE") == "1")
        or user_properties.get("spark.remote")
        or user_properties.get("spark.master", "").startswith("sc://")
        or os.environ.get("SPARK_REMOTE")
        or os.environ.get("SPARK_CONNECT_MODE_ENABLED")
    ):
        raise InputError(NO_CONNECT)


def is_local(user_properties: Mapping[str, str]) -> bool:
    return user_properties.get("spark.master", "local").partition("[")[0] == "local"


def get_default_environment(user_properties: Mapping[str, str]) -> dict[str, str]:
    """Return the driver's environment variables for the settings that have no effective property."""
    local = is_local(user_properties)
    environment = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"} if local else {}
    if python := user_properties.get("spark.pyspark.python"):
        environment["PYSPARK_PYTHON"] = python
    return environment


def get_default_properties(user_properties: Mapping[str, str], app_name: str) -> dict[str, str]:
    """Return the properties to add to `user_properties`. None is overridden; JAVA_OPTIONS is extended."""
    defaults = {
        "spark.app.name": app_name,
        "spark.ui.showConsoleProgress": "false",
        # Spark already runs a Python worker on every core.
        **{f"spark.executorEnv.{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
        "spark.executorEnv.VECLIB_MAXIMUM_THREADS": "1",
    }
    java_options, user_java_options = [], user_properties.get(JAVA_OPTIONS, "")
    if user_properties.get("spark.submit.deployMode") != "cluster":
        java_options.append(LOG_OPTION)
        # A property, because spark.pyspark.python takes precedence over PYSPARK_DRIVER_PYTHON.
        defaults["spark.pyspark.driver.python"] = sys.executable
    if is_local(user_properties):
        threads = re.match(r"local\[(\d+)", user_properties.get("spark.master", ""))
        core_count = int(threads[1]) if threads else machine.get_core_count()
        defaults |= get_local_properties(core_count, machine.get_memory_bytes())
        defaults |= _get_daemon_properties(user_properties)
        defaults["spark.local.dir"] = _create_scratch_directory()
        java_options += _get_local_java_options(user_java_options, app_name in _SHORT_APPS)
    defaults = {key: value for key, value in defaults.items() if key not in user_properties}
    if java_options:  # the last occurrence of a Java option wins, so the user's come last
        defaults[JAVA_OPTIONS] = f"{shlex.join(java_options)} {user_java_options}".strip()
    return defaults


def get_local_properties(core_count: int, memory_bytes: int) -> dict[str, str]:
    """Size local mode: at most a third of the memory for the JVM, which fills whatever it gets."""
    task_count = max(1, min(core_count, memory_bytes // _MEMORY_BYTES_PER_TASK))
    max_gigabytes = min(2 + task_count, 31)  # from 32 GB, pointers double in size
    heap_megabytes = min(max(memory_bytes // 3 >> 20, 1024), max_gigabytes << 10)
    return {
        "spark.master": f"local[{task_count}]",
        "spark.driver.memory": f"{heap_megabytes}m",
        "spark.driver.maxResultSize": f"{heap_megabytes // 2}m",
        "spark.sql.shuffle.partitions": str(2 * task_count),
        # Large blocks are floats and hashes, which stay on this machine and hardly compress.
        "spark.broadcast.compress": "false",
        "spark.shuffle.compress": "false",
        # On loopback, a local job opens no port to the network and needs no host name that resolves.
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
    }


def _get_daemon_properties(user_properties: Mapping[str, str]) -> dict[str, str]:
    """Preload the driver's own copy of tagspark in the workers, if they run the driver's Python."""
    python = user_properties.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON", sys.executable)
    properties = {
        "spark.python.daemon.module": "tagspark.cli.daemon",
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[2]),
    }
    return properties if python == sys.executable and properties.keys().isdisjoint(user_properties) else {}


def _create_scratch_directory() -> str:
    """Return a private parent for Spark's shuffle and spill files, which are themselves world-readable."""
    path = Path(tempfile.gettempdir(), f"tagspark-scratch-{os.getuid()}")
    path.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
    return str(path) if path.lstat().st_uid == os.getuid() else tempfile.mkdtemp(prefix="tagspark-scratch-")


def _get_local_java_options(user_java_options: str, is_short: bool) -> list[str]:
    options = [] if re.search(r"\+Use\w+GC", user_java_options) else ["-XX:+UseParallelGC"]
    if sys.platform == "linux":
        options.append("-XX:+UseTransparentHugePages")
    # Python does the heavy work, so optimising Spark's planner would take more CPU time than it saves.
    options += [
        f"-XX:Tier4{name}Threshold={count}"
        for name, count in (
            ("Invocation", 200_000),
            ("MinInvocation", 20_000),
            ("Compile", 400_000),
            ("BackEdge", 400_000),
        )
    ]
    if is_short:  # The job ends before profiling and optimising any code would pay back.
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m"]
    if CLASS_ARCHIVE.exists():  # Java silently ignores it once Java or Spark has changed
        options += [f"-XX:SharedArchiveFile={CLASS_ARCHIVE}", "-Xlog:cds*=off"]
    return options
