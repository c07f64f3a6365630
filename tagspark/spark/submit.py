"""The launcher behind submit.sh: `python -m tagspark.spark.submit [OPTIONS] JOB ...`."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tagspark.errors import InputError, TagsparkError, unknown
from tagspark.spark import properties
from tagspark.spark.java import require_java
from tagspark.spark.shipping import pack_dependencies, zip_package
from tagspark.spark.site import find_site_submit, get_spark_home

CHECKOUT = Path(__file__).parents[2]
PACK_OPTION = "--pack-dependencies"
USAGE = f"./submit.sh [{PACK_OPTION}] [spark-submit options] JOB [job options]"

_DEPENDENCIES_DIRECTORY = "tagspark-dependencies"
# These are passed as options, since the user's own option would take precedence over a --conf.
_OPTION_BY_PROPERTY = {key: option for option, key in properties.PROPERTY_BY_OPTION.items()}


class Command(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    """Variables to add to this process's."""
    waits_for_driver_pod: bool = False


def build_command(arguments: Sequence[str]) -> Command:
    """Translate submit.sh's `arguments` into the command that runs the job."""
    options, job_arguments = properties.split_options(
        [argument for argument in arguments if argument != PACK_OPTION]
    )
    if misplaced := {"--work", "--set", "--config", "--json"} & dict(options).keys():
        raise InputError(f"{min(misplaced)} belongs after the job's name: {USAGE}")
    if not job_arguments or job_arguments[0].startswith("-"):
        print(f"Usage: {USAGE}\n", file=sys.stderr)
        return Command([sys.executable, "-m", "tagspark", *job_arguments], {})
    job_name, scripts = job_arguments[0], {path.stem: str(path) for path in (CHECKOUT / "jobs").glob("*.py")}
    if job_name not in scripts:
        raise unknown("job", job_name, scripts)
    application = [scripts[job_name], *job_arguments[1:]]

    # With no options, the job starts the pip package's Spark itself, if it needs it. Unlike spark-submit,
    # that keeps standard output apart from standard error.
    if (
        job_name in ("suggest", "serve")
        or {"-h", "--help"} & set(job_arguments)
        or not (options or find_site_submit())
    ):
        return Command([sys.executable, *application], {})

    site_submit, spark_home = find_site_submit(), get_spark_home()
    user_properties = properties.read_user_properties(options, spark_home)
    properties.reject_connect(user_properties)
    environment = properties.get_default_environment(user_properties)
    if not site_submit:
        require_java()
        environment["SPARK_HOME"] = str(spark_home)
    added_properties = properties.get_default_properties(user_properties, f"tagspark {job_name}")
    added_properties |= _get_shipping_properties(
        user_properties, include_dependencies=PACK_OPTION in arguments
    )

    command = [str(site_submit or spark_home / "bin" / "spark-submit")]
    for name, value in options:
        command += [name] if name in properties.FLAGS else [name, value]
    for key, value in added_properties.items():
        command += (
            [_OPTION_BY_PROPERTY[key], value] if key in _OPTION_BY_PROPERTY else ["--conf", f"{key}={value}"]
        )
    waits_for_driver_pod = (
        user_properties.get("spark.master", "").startswith("k8s://")
        and user_properties.get("spark.submit.deployMode") == "cluster"
        and user_properties.get("spark.kubernetes.submission.waitAppCompletion", "").lower() != "false"
    )
    return Command([*command, *application], environment, waits_for_driver_pod)


def _get_shipping_properties(
    user_properties: Mapping[str, str], include_dependencies: bool
) -> dict[str, str]:
    """Return the list-valued properties that ship the code, each appended to the user's own value."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tagspark")
    entries = {}
    if (
        user_properties.get("spark.submit.deployMode") == "cluster"
    ):  # a driver on this machine ships it itself
        entries["spark.submit.pyFiles"] = (",", zip_package(cache_directory).as_uri())
    if include_dependencies:
        archive = pack_dependencies(cache_directory)
        entries["spark.archives"] = (",", f"{archive.as_uri()}#{_DEPENDENCIES_DIRECTORY}")
        for prefix in "spark.executorEnv", "spark.yarn.appMasterEnv", "spark.kubernetes.driverEnv":
            entries[f"{prefix}.PYTHONPATH"] = (":", f"./{_DEPENDENCIES_DIRECTORY}")
    return {
        key: separator.join(filter(None, [user_properties.get(key), entry]))
        for key, (separator, entry) in entries.items()
    }


def _run_on_kubernetes(arguments: Sequence[str], environment: dict[str, str]) -> int:
    """Return the driver pod's exit code, which spark-submit logs before it exits with 0 regardless."""
    environment["SPARK_SUBMIT_OPTS"] = f"{environment.get('SPARK_SUBMIT_OPTS', '')} {properties.LOG_OPTION}"
    exit_codes, is_final_status = [], False
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, errors="replace") as process:
        for line in process.stderr or ():
            sys.stderr.write(line)
            is_final_status |= "Container final statuses" in line
            if is_final_status and (match := re.search(r"exit code: (\d+)", line)):
                exit_codes.append(int(match[1]))
    if not (process.returncode or exit_codes):
        raise TagsparkError("the driver's pod ended without an exit code; see its events in Kubernetes")
    return process.returncode or max(exit_codes)


def main() -> None:
    try:
        command = build_command(sys.argv[1:])
        environment = os.environ | command.environment
        if command.waits_for_driver_pod:
            sys.exit(_run_on_kubernetes(command.arguments, environment))
    except TagsparkError as error:
        print(f"tagspark: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    os.execve(command.arguments[0], command.arguments, environment)


if __name__ == "__main__":
    main()
