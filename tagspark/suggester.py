"""The systems in one process, over a memory-mapped model. Needs neither Spark nor Java."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from tagspark.errors import InputError
from tagspark.jit import is_interpreted
from tagspark.model.manifest import Manifest
from tagspark.model.photos import hash_photo_ids
from tagspark.model.reader import Model, Restrictions
from tagspark.scoring.batch import BATCH_SIZE, QueryBatch
from tagspark.scoring.query import (
    Query,
    clean_typed_tags,
    format_id,
    match_query_columns,
    parse_query,
    parse_tag_list,
    to_list,
)
from tagspark.scoring.ranked.training import is_current
from tagspark.scoring.registry import RANKED, resolve_system
from tagspark.scoring.top_k import build_suggestion_table, check_top, rank_batch
from tagspark.storage.workspace import Workspace

__all__ = ["Suggester", "Suggestion", "Suggestions"]


class Suggestion(NamedTuple):
    tag: str
    label: str
    """The tag as the query user spells it, else as most users do."""
    score: float
    reason: str | None = None


class Suggestions(list[Suggestion]):
    """The answer to one query, best first.

    Attributes:
        model: the id of the model that answered.
        unknown_tags: the input tags, as typed, that are neither shared nor the user's own.
    """

    def __init__(self, suggestions: Iterable[Suggestion], model: str, unknown_tags: list[str]) -> None:
        super().__init__(suggestions)
        self.model, self.unknown_tags = model, unknown_tags


class Suggester:
    """Suggests tags for photos. One instance is safe to share between threads."""

    def __init__(
        self, model: Model, workspace: Workspace | None = None, overrides: Mapping[str, Any] | None = None
    ) -> None:
        self._model = model
        self._workspace = workspace
        self._overrides = overrides or {}

    @classmethod
    def open(cls, work: str | PathLike[str], settings: Mapping[str, Any] | None = None) -> Suggester:
        """Open the published model of a local work directory, without its forgotten users.

        Args:
            settings: those that apply at query time, such as `blend.weight`.
        """
        workspace = Workspace.open(str(work))
        return cls(_open_published_model(workspace, settings or {}), workspace, settings)

    @classmethod
    def load(cls, folder: str | PathLike[str], settings: Mapping[str, Any] | None = None) -> Suggester:
        """Open the model in a directory that `stages.build` wrote."""
        return cls(_load_kernels(Model.open(str(folder), settings or {})))

    @property
    def systems(self) -> list[str]:
        return list(self.manifest.systems)

    @property
    def manifest(self) -> Manifest:
        return self._model.manifest

    @property
    def model_id(self) -> str:
        return self._model.id

    def has_photos(self, user: str | int, photo_ids: Iterable[str]) -> list[bool]:
        """Return whether the model has each of the user's photos. One of format 1 or 2 knows no photo ids."""
        return np.isin(
            hash_photo_ids(map(format_id, photo_ids)),
            self._model.get_profile(format_id(user)).photos.id_hashes,
        ).tolist()

    def reload(self) -> bool:
        """Switch to the published model, forget list and denylist, and return whether any changed.

        Queries in progress finish on the previous model. If the published one is damaged, the previous one
        stays, under the new lists, and `InputError` is raised.
        """
        workspace, previous = self._workspace, self._model
        if workspace is None:
            return False
        if (restrictions := Restrictions.read(workspace)) != previous.restrictions:
            self._model = _load_kernels(previous.restrict(restrictions))
        if workspace.require("model").directory != previous.directory:
            self._model = _open_published_model(workspace, self._overrides)
        return self._model is not previous

    def suggest(
        self,
        user: str | int | None = None,
        tags: Iterable[str] | Mapping[str, float] = (),
        system: str | None = None,
        top: int = 10,
        *,
        weights: Sequence[float] | None = None,
        prefix: str = "",
        exclude: Iterable[str] = (),
        history: Iterable[Iterable[str] | Mapping[str, Any]] = (),
        explain: bool = False,
        title: str | None = None,
        description: str | None = None,
        taken_at: datetime | str | None = None,
        posted_at: datetime | str | None = None,
        latitude: float | None = None,
        longitude: float | None = None,
        photo_id: str | int | None = None,
    ) -> Suggestions:
        """Return the best further tags for a photo of `user` that has `tags`, best first.

        Args:
            user: may be unknown. With None the query is anonymous, and sees nobody's private data.
            tags: as typed, where a comma separates tags; or a mapping of them to their `weights`.
            system: by default `ranked`, whose scores are probabilities.
            prefix: suggest only tags that start with what is being typed.
            exclude: tags not to suggest. Unlike `tags`, they say nothing about the photo.
            history: the user's photos that are newer than the model, oldest first. Each is a list of tags,
                or a mapping of `tags` and any of the arguments from `title` on.
            explain: give each suggestion a reason.
            taken_at, posted_at: as text, in ISO 8601. Without a time zone, UTC.
            photo_id: the stored photo that the query is about. It is then not evidence for itself.
        """
        check_top(top)
        model, typed_tags = self._model, parse_tag_list(tags, "tags")
        row = {
            "user_id": user,
            "tags": typed_tags,
            "weights": tags.values() if isinstance(tags, Mapping) else weights,
            "exclude": exclude,
            "prefix": prefix,
            "history": history,
            "title": title,
            "description": description,
            "taken_at": taken_at,
            "posted_at": posted_at,
            "latitude": latitude,
            "longitude": longitude,
            "photo_id": photo_id,
        }
        batch = QueryBatch(model, [_parse_arguments(model, row)])
        resolved, user_history = resolve_system(system, model.manifest, model.settings), batch.histories[0]
        (ranking,) = rank_batch(batch, resolved, top, explain)
        suggestions = map(
            Suggestion, ranking.tags, ranking.labels, ranking.scores, ranking.reasons, strict=True
        )
        unknown_tags = [
            spelling
            for tag, spelling in clean_typed_tags(typed_tags, model.settings.tags.clean).items()
            if not user_history.is_known(tag, allows_other_forms=resolved.name == RANKED)
        ]
        return Suggestions(suggestions, model.id, unknown_tags)

    def suggest_batch(
        self,
        queries: pa.Table | pd.DataFrame,
        system: str | None = None,
        top: int = 10,
        *,
        explain: bool = False,
    ) -> pa.Table | pd.DataFrame:
        """Return the suggestions for a table of queries, as a table of the same library.

        Args:
            queries: query_id and tags (lists); optionally user_id, and the other arguments of `suggest`.

        Returns:
            query_id, rank, tag, label and score, with reason if `explain`; in the order of the queries.
        """
        check_top(top)
        model = self._model
        resolved = resolve_system(system, model.manifest, model.settings)
        if not isinstance(queries, pa.Table | pa.RecordBatch | pd.DataFrame):
            raise InputError(f"queries must be an Arrow or pandas table, not {type(queries).__name__}")
        names = list(map(str, queries.columns)) if isinstance(queries, pd.DataFrame) else queries.column_names
        names_by_field = match_query_columns(names)
        query_ids = pa.table({"id": queries[names_by_field.pop("query_id")]})["id"]
        columns = (_read_column(queries[name]) for name in names_by_field.values())
        rows = (dict(zip(names_by_field, values, strict=True)) for values in zip(*columns, strict=True))
        # The row index stands in for the id. One user's queries in a row share most of their work.
        parsed = [_parse_arguments(model, row | {"query_id": str(index)}) for index, row in enumerate(rows)]
        parsed.sort(key=lambda query: query.user_id or "")
        batches = itertools.batched(parsed, BATCH_SIZE, strict=False) if parsed else [()]
        result = pa.concat_tables(
            build_suggestion_table(QueryBatch(model, batch), resolved, top, explain) for batch in batches
        )
        row_indices = result["query_id"].cast(pa.int64()).to_numpy()
        result = result.select(["rank", "tag", "label", "score", *["reason"] * explain])
        result = result.add_column(0, "query_id", query_ids.take(row_indices))
        result = result.take(row_indices.argsort(kind="stable"))
        return result.to_pandas() if isinstance(queries, pd.DataFrame) else result


def _open_published_model(workspace: Workspace, overrides: Mapping[str, Any]) -> Model:
    directory = workspace.require("model").directory
    try:
        return _load_kernels(Model.open(directory, overrides, Restrictions.read(workspace)))
    except InputError:
        if workspace.require("model").directory == directory:
            raise
    # A newer model was published, and this one deleted, while it was being opened.
    return _open_published_model(workspace, overrides)


def _load_kernels(model: Model) -> Model:
    """Answer one query, so that the caller's first one waits for neither Numba nor its compiler."""
    if is_current(model.manifest.ranker) and not is_interpreted():
        Suggester(model).suggest(title="title")
    return model


def _read_column(column: pa.Array | pa.ChunkedArray | pd.Series) -> list[Any]:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column.to_pylist()
    return column.astype(object).where(column.notna(), None).tolist()


def _parse_arguments(model: Model, row: dict[str, Any]) -> Query:
    """Unlike a row of a DataFrame, `row` may have values of any type."""
    row |= {name: parse_tag_list(row.get(name), name) for name in ("tags", "exclude")}
    row |= {name: to_list(row.get(name)) for name in ("weights", "history")}
    return parse_query(model.settings.tags.clean, row | {"user_id": format_id(row.get("user_id"))})
