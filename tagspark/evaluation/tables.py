"""The test queries and all systems' suggestions, on the driver. The sampling quotas bound their size.

In these pandas tables a null string is NaN, which is truthy: test nullable columns with `isna`.
"""

import io
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tagspark.storage.workspace import Artifact


@dataclass(frozen=True)
class EvaluationTables:
    queries: pd.DataFrame
    """`schemas.TEST_QUERIES` and has_context, by query_id. `url` is nullable."""
    suggestions: pd.DataFrame
    """system, query_id, rank, tag, label, score, shareable (see `redaction`); by query_id and rank."""

    def get_run(self, system: str) -> pd.DataFrame:
        return self.suggestions[self.suggestions["system"] == system]

    @classmethod
    def load(cls, artifact: Artifact) -> EvaluationTables:
        return cls(read_parquet(artifact, "queries"), read_parquet(artifact, "suggestions"))


def write_parquet(artifact: Artifact, name: str, table: pd.DataFrame | pa.Table) -> None:
    buffer = io.BytesIO()
    pq.write_table(
        table if isinstance(table, pa.Table) else pa.Table.from_pandas(table, preserve_index=False), buffer
    )
    artifact.files.write(artifact.path(f"{name}.parquet"), buffer.getvalue())


def read_parquet(artifact: Artifact, name: str) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(artifact.files.read(artifact.path(f"{name}.parquet"))))
