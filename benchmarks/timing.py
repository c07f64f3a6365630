"""The wall time and peak memory of whole commands."""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

type Results = Iterator[dict[str, Any]]
"""What a case yields: one dictionary for each line of output."""

CHECKOUT = Path(__file__).parents[1]
EXECUTABLE = Path(sys.executable).with_name("tagspark")
_SAMPLING_INTERVAL_SECONDS = 0.5


class Measurement(NamedTuple):
    seconds: float
    memory_samples: dict[float, float]
    """By seconds since the start: the process tree's resident gigabytes, without mapped files."""
    stdout: str

    def get_peak_memory(self, start_seconds: float = 0, end_seconds: float = math.inf) -> float:
        samples = self.memory_samples.items()
        return max((used for seconds, used in samples if start_seconds <= seconds <= end_seconds), default=0)

    def summarize(self) -> dict[str, float]:
        return {"seconds": self.seconds, "peak_memory_gb": self.get_peak_memory()}

    def compare_time(self, baseline_seconds: float) -> dict[str, float]:
        ratio = self.seconds / baseline_seconds
        return self.summarize() | {"baseline_seconds": baseline_seconds, "time_ratio": ratio}

    @property
    def document(self) -> dict[str, Any]:
        """The JSON object on the last line of `stdout`."""
        return json.loads(self.stdout.splitlines()[-1])


def measure_command(
    *command: object, environment: Mapping[str, str] | None = None, working_directory: Path | None = None
) -> Measurement:
    """Run `command` to completion. Raise `CalledProcessError` if its exit status is not 0."""
    with tempfile.TemporaryFile("w+") as stdout:
        start, memory_samples = time.perf_counter(), {}
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, env=environment, cwd=working_directory
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                members = root, *root.children(recursive=True)
                # A child of the JVM that has not yet called exec reports the JVM's memory as its own.
                usages = [
                    each.memory_info() for each in members if not _is_jvm(each) or not _is_jvm(each.parent())
                ]
                byte_count = sum(usage.rss - getattr(usage, "shared", 0) for usage in usages)
                memory_samples[time.perf_counter() - start] = byte_count / 1e9
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLING_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        if process.returncode:
            error = subprocess.CalledProcessError(process.returncode, process.args)
            error.add_note(stdout.read())
            raise error
        return Measurement(seconds, memory_samples, stdout.read())


def _is_jvm(process: psutil.Process) -> bool:
    return Path(process.exe()).name == "java"


def submit_job(
    job: str,
    *arguments: object,
    settings: Mapping[str, object] | None = None,
    spark_properties: Mapping[str, str] | None = None,
) -> Measurement:
    """Run a job through submit.sh, with `--json`. `settings` are by dotted key."""
    command = CHECKOUT / "submit.sh", *format_spark_options(spark_properties or {}), job
    return measure_command(*command, *arguments, *format_settings(settings or {}), "--json")


def format_settings(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def format_spark_options(properties: Mapping[str, str]) -> list[str]:
    return [word for key, value in properties.items() for word in ("--conf", f"{key}={value}")]
