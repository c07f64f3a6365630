"""Runs of systems outside tagspark: the query file that they read, and the run files that they write."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
import pandas as pd

from tagspark.cleaning import Cleaning
from tagspark.config import Settings
from tagspark.dumps.small_tables import read_table
from tagspark.errors import InputError
from tagspark.evaluation import trec
from tagspark.evaluation.custom_scorers import SYSTEM_NAME, check_system_name
from tagspark.evaluation.protocols import LabelledRow, remove_labels
from tagspark.evaluation.run_metrics import normalize_run
from tagspark.storage.filesystem import Session, files_for

logger = logging.getLogger(__name__)

_COLUMN_ALIASES = {"query_id": ("qid", "query"), "tag": ("doc_id", "docno"), "rank": (), "score": ()}


def encode_query_file(queries: Sequence[LabelledRow]) -> bytes:
    """Return JSON Lines without the ground-truth tags, in the format of `recommend --queries`."""
    return msgspec.json.Encoder().encode_lines(map(remove_labels, queries))


@dataclass(frozen=True)
class ExternalRun:
    name: str
    path: str
    rows: pd.DataFrame
    """query_id, tag, score; best first, indexed by line number."""

    def check_query_set(self, query_set_id: str) -> None:
        self._check_query_ids(self.rows["query_id"].str.startswith(f"{query_set_id}-"))

    def to_suggestions(self, queries: pd.DataFrame, cleaning: Cleaning) -> pd.DataFrame:
        """Return the normalised run: system, query_id, rank, tag, label, score."""
        self._check_query_ids(self.rows["query_id"].isin(queries["query_id"]))
        run, skipped_count = normalize_run(queries, self.rows, cleaning)
        if skipped_count:
            logger.warning(f"{self.name}: skipped {skipped_count:,} input tags and duplicate suggestions")
        if missing_count := len(queries) - run["query_id"].nunique():
            logger.warning(
                f"{self.name} does not answer {missing_count:,} of the {len(queries):,} queries; they score 0"
            )
        return run.assign(system=self.name, label=run["tag"])

    def _check_query_ids(self, is_known: pd.Series) -> None:
        if not is_known.all():
            line_number, query_id = next(self.rows.loc[~is_known, "query_id"].sort_index().items())
            raise InputError(
                f"{self.path} was made for other queries: {query_id!r} on line {line_number} is unknown. "
                "Use the ids in queries.jsonl, and evaluate with the same photos, seed and "
                "evaluate settings as when it was exported"
            )


def read_runs(
    arguments: Sequence[str],
    settings: Settings,
    session: Session | None = None,
    reserved_names: Collection[str] = (),
) -> list[ExternalRun]:
    """Read the run of each `NAME=FILE` argument."""
    runs: list[ExternalRun] = []
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (path and SYSTEM_NAME.fullmatch(name)):
            raise InputError(
                f"--run takes NAME=FILE with a short alphanumeric NAME, as in mine=run.txt, not {argument!r}"
            )
        check_system_name(name, [*reserved_names, *(run.name for run in runs)])
        runs.append(ExternalRun(name, path, _parse_rows(_read_cells(path, settings, session), path)))
    return runs


def _read_cells(path: str, settings: Settings, session: Session | None) -> pd.DataFrame:
    files = files_for(path, session)
    if not files.exists(path):
        raise InputError(f"there is no run at {path}")
    if files.is_directory(path):
        part_paths = [file.path for file in files.walk(path) if file.path.endswith(".parquet")]
        if not part_paths:
            raise InputError(f"{path} is a directory without Parquet files; name the run's file")
        return pd.concat(_read_cells(part_path, settings, session) for part_path in part_paths)
    if trec.is_run(files.read(path, trec.HEADER_BYTE_COUNT)):
        return trec.parse_run(files.read(path), path)
    return read_table(path, _COLUMN_ALIASES, optional=("rank", "score"), settings=settings, session=session)


def _parse_rows(cells: pd.DataFrame, path: str) -> pd.DataFrame:
    """Validate the text `cells`, and sort them stably by rank or, without one, by descending score."""
    if cells.empty:
        raise InputError(f"{path} holds no suggestion")
    for column in ("query_id", "tag"):
        if (is_null := cells[column].isna()).any():
            raise InputError(f"{path}, line {cells.index[is_null][0]}: {column} is empty")
    rows = pd.DataFrame({"query_id": cells["query_id"].str.strip(), "tag": cells["tag"]})
    rows["score"] = pd.to_numeric(cells["score"], errors="coerce").astype(float)
    sort_column = next((name for name in ("rank", "score") if name in cells and cells[name].count()), None)
    if sort_column is None:
        return rows
    keys = pd.to_numeric(cells[sort_column], errors="coerce").astype(float)
    if (is_invalid := keys.isna()).any():
        line_number, text = next(cells.loc[is_invalid, sort_column].fillna("").items())
        raise InputError(
            f"{path}, line {line_number}: {sort_column} is {text!r}; write a number, such as 3 or 0.25"
        )
    return rows.iloc[(keys if sort_column == "rank" else -keys).to_numpy().argsort(kind="stable")]
