"""Run the speed benchmarks, and print each result as a line of JSON.

Without CASES, all run but growth, refresh, million, peer, skew, and those that need --baseline.
Keep the machine otherwise idle.
Accuracy has its own command, `python -m benchmarks.accuracy`.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from benchmarks import jobs, large, release
from benchmarks.peer import measure_peer
from benchmarks.serving import measure_serving
from benchmarks.timing import Results
from benchmarks.traffic import measure_traffic
from benchmarks.workload import Workload
from tagspark.corpus.synthetic import SHAPES

_DEFAULT_CASES: dict[str, Callable[[Workload], Results]] = {
    "bulk": jobs.measure_bulk,
    "harmony": jobs.measure_harmony,
    "systems": jobs.measure_systems,
    "serving": measure_serving,
    "evaluation": jobs.measure_evaluation,
    "small": jobs.measure_small_inputs,
    "svd": jobs.measure_svd,
    "traffic": measure_traffic,
}
_CASES = _DEFAULT_CASES | {
    "growth": large.measure_growth,
    "refresh": large.measure_refresh,
    "million": large.measure_million_queries,
    "peer": measure_peer,
    "skew": large.measure_skew,
}
_BASELINE_CASES = {
    "release": release.measure_release,
    "ranked": release.measure_ranked,
    "collection": release.measure_collection,
    "release-small": release.measure_small_jobs,
    "release-refresh": release.measure_refresh_against_release,
}
_CASES |= _BASELINE_CASES


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(_CASES)))
@click.option("--scale", default=0.1, show_default=True, help="The scale of the synthetic corpus.")
@click.option("--seed", default=7, show_default=True, help="The seed of the corpus and the queries.")
@click.option("--shape", type=click.Choice(list(SHAPES)), default="reference", show_default=True)
@click.option(
    "--corpus",
    type=click.Path(exists=True, path_type=Path),
    help="A real dump, for `small` and `release-small`.",
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="The tagspark executable of an earlier release, for the cases that compare with it.",
)
@click.option(
    "--data-directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keeps the synthetic dumps and query files for later runs.",
)
def main(
    cases: Sequence[str],
    scale: float,
    seed: int,
    shape: str,
    corpus: Path | None,
    baseline: Path | None,
    data_directory: Path | None,
) -> None:
    if bool(_BASELINE_CASES.keys() & cases) != bool(baseline):
        raise click.UsageError(
            f"the cases {', '.join(_BASELINE_CASES)} need --baseline, and no other takes it"
        )
    with tempfile.TemporaryDirectory(prefix="tagspark-benchmarks-") as directory:
        data_directory = (data_directory or Path(directory)).absolute()
        workload = Workload(data_directory, Path(directory), scale, seed, shape, corpus, baseline)
        for case in cases or _DEFAULT_CASES:
            for result in _CASES[case](workload):
                rounded = {
                    key: round(value, 3) if isinstance(value, float) else value
                    for key, value in result.items()
                }
                click.echo(json.dumps({"case": case} | rounded, ensure_ascii=False))


if __name__ == "__main__":
    main()
