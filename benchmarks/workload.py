"""The inputs that the speed cases share: a synthetic corpus, queries on it, and models built from it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.timing import Measurement, submit_job
from tagspark.corpus.synthetic import write_parquet
from tagspark.scoring.query import CONTEXT_FIELDS

type Query = tuple[str, list[str]]
"""A user id and the input tags."""

_MAX_PHOTOS_PER_USER = 30


class BuiltModel(NamedTuple):
    work_directory: Path
    ingest: Measurement
    build: Measurement


@dataclass
class Workload:
    """
    Attributes:
        data_directory: holds the dump and the query files, which are generated only if they are missing.
        temporary_directory: holds the work directories and the outputs.
        real_dump: the value of `--corpus`.
        baseline_executable: the value of `--baseline`.
    """

    data_directory: Path
    temporary_directory: Path
    scale: float
    seed: int
    shape: str = "reference"
    real_dump: Path | None = None
    baseline_executable: Path | None = None

    @cached_property
    def dump(self) -> Path:
        return self.create_once("", lambda path: write_parquet(path, self.scale, self.seed, self.shape))

    @cached_property
    def similar_users_model(self) -> BuiltModel:
        return self.build_model({"build.systems": ["similar-users"]})

    @cached_property
    def full_model(self) -> BuiltModel:
        """A model of every system."""
        return self.build_model({})

    def allocate_path(self) -> Path:
        """Return a temporary path that does not exist yet."""
        return Path(tempfile.mkdtemp(dir=self.temporary_directory)) / "new"

    def build_model(self, settings: dict[str, object]) -> BuiltModel:
        work_directory = self.allocate_path()
        ingest = submit_job("ingest", self.dump, "--work", work_directory)
        build = submit_job("build", "--work", work_directory, settings=settings)
        return BuiltModel(work_directory, ingest, build)

    def run_recommend(self, model: BuiltModel, system: str, query_file: Path) -> tuple[Measurement, Path]:
        """Also return the path of the suggestions."""
        output_path = self.allocate_path()
        arguments = "--work", model.work_directory, "--queries", query_file, "--out", output_path
        return submit_job("recommend", *arguments, "--system", system), output_path

    def sample_queries(self, count: int, with_context: bool = False) -> pd.DataFrame:
        """Return query_id, user_id and tags: a uniformly sampled user, and two tags of one of their photos.

        The result for a smaller `count` is a prefix of that for a larger one. `with_context` adds every
        context field, from a photo that has them all.
        """
        photos, queries = self._sampled_photos, []
        if with_context:
            photos = photos.dropna(subset=list(CONTEXT_FIELDS)).reset_index()
        rows_by_user = list(photos.groupby("user_id").indices.values())
        user_ids, tags = photos["user_id"].to_numpy(), photos["tags"].to_numpy()
        random = np.random.default_rng(self.seed)
        for index in range(count):
            row = random.choice(rows_by_user[random.integers(len(rows_by_user))])
            queries.append((f"q{index}", user_ids[row], random.permutation(tags[row])[:2].tolist(), row))
        table = pd.DataFrame(queries, columns=["query_id", "user_id", "tags", "row"])
        context = photos[list(CONTEXT_FIELDS if with_context else ())]
        return table.join(context, on="row").drop(columns="row")

    def get_query_file(self, count: int, with_context: bool = False) -> Path:
        suffix = f"-{count}{'-context' * with_context}-queries.parquet"
        return self.create_once(
            suffix, lambda path: self.sample_queries(count, with_context).to_parquet(path)
        )

    def create_once(self, suffix: str, write: Callable[[Path], object]) -> Path:
        """Create a path in `data_directory` atomically, so that no run reuses an incomplete one."""
        path = self.data_directory / f"{self.shape}-{self.scale}-{self.seed}{suffix}"
        if not path.exists():
            self.data_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.data_directory) as staging_directory:
                write(staged := Path(staging_directory, path.name))
                staged.rename(path)
        return path

    @cached_property
    def _sampled_photos(self) -> pd.DataFrame:
        def sample_file(path: Path) -> pd.DataFrame:
            owners = pq.read_table(path, columns=["user_id"]).to_pandas()
            shuffled = owners.sample(frac=1, random_state=self.seed)
            rows = shuffled.groupby("user_id").head(_MAX_PHOTOS_PER_USER).index.to_numpy()
            return pq.read_table(path, columns=["user_id", "tags", *CONTEXT_FIELDS]).take(rows).to_pandas()

        return pd.concat(map(sample_file, sorted(self.dump.glob("*.parquet"))), ignore_index=True)


def list_queries(queries: pd.DataFrame) -> list[Query]:
    return list(zip(queries["user_id"], queries["tags"], strict=True))


def check_same_suggestions(expected: pd.DataFrame, actual: pd.DataFrame) -> float:
    """Require equal scores at each rank and for each tag, and return the share of ranks with equal tags.

    Near-ties may swap, also across the cutoff. Both tables have query_id, rank, tag and score.
    """
    by_rank = expected.merge(actual, "outer", on=["query_id", "rank"])
    by_tag = expected.merge(actual, "inner", on=["query_id", "tag"])
    for merged in (by_rank, by_tag):
        np.testing.assert_allclose(merged["score_y"], merged["score_x"], rtol=1e-6, equal_nan=False)
    if by_rank.empty or len(by_tag) < 0.995 * len(by_rank):
        raise AssertionError(f"only {len(by_tag):,} of {len(by_rank):,} suggested tags are on both sides")
    return float((by_rank["tag_x"] == by_rank["tag_y"]).mean())
