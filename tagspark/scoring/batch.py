"""The input of every scorer. A single query is a batch of one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from tagspark.model.reader import Model
from tagspark.scoring.context import QueryContext
from tagspark.scoring.history import UserHistory
from tagspark.scoring.neighbours import Neighbours, merge_neighbours, search_shard
from tagspark.scoring.query import Query
from tagspark.scoring.search_vectors import NeighbourSpec, SearchVectors, compute_search_vectors
from tagspark.scoring.sparse import SparseVector
from tagspark.scoring.votes import compute_votes

BATCH_SIZE = 500
"""The number of queries that callers aim to put in a batch."""


class SearchResult(NamedTuple):
    search_vectors: SearchVectors
    shard_results: Sequence[Neighbours]


class Ranking(NamedTuple):
    """One query's suggestions, as columns."""

    tags: list[str]
    labels: list[str]
    scores: list[float]
    reasons: list[str | None]
    is_novel: list[bool]
    """Whether the user has never used the tag."""

    def append_suggestion(self, tag: str, label: str, score: float, is_novel: bool) -> None:
        self.tags.append(tag)
        self.labels.append(label)
        self.scores.append(score)
        self.reasons.append(None)
        self.is_novel.append(is_novel)


class QueryBatch:
    """At least one query, with the intermediate results that scorers share.

    Args:
        queries: fastest with each user's queries in a row.
        search_results: the searches that Spark has already run across shards. Any other runs here.
    """

    def __init__(
        self,
        model: Model,
        queries: Sequence[Query],
        search_results: Mapping[NeighbourSpec, SearchResult] | None = None,
    ) -> None:
        self.model, self.queries = model, queries
        stored = map(model.derive(_cache_histories), (query.user_id for query in queries))
        self.histories = [
            history.append_photos(query.history, query.context.posted_at) if query.history else history
            for history, query in zip(stored, queries, strict=True)
        ]
        self._search_results = search_results or {}
        self._votes: dict[NeighbourSpec, list[SparseVector]] = {}

    @cached_property
    def contexts(self) -> list[QueryContext]:
        return list(map(QueryContext, self.histories, self.queries, strict=True))

    def get_votes(self, spec: NeighbourSpec) -> list[SparseVector]:
        """Return each query's neighbour votes, with the input tags still among them."""
        if spec not in self._votes:
            search, shard_results = self._search_results.get(spec) or self._search_all_shards(spec)
            neighbours = merge_neighbours(self.model, spec, shard_results)
            self._votes[spec] = compute_votes(self.model, spec, search, neighbours)
        return self._votes[spec]

    def _search_all_shards(self, spec: NeighbourSpec) -> SearchResult:
        search = compute_search_vectors(self.contexts, spec)
        shards = range(self.model.manifest.shard_count)
        return SearchResult(search, [search_shard(self.model, spec, search, shard) for shard in shards])


def _cache_histories(model: Model) -> Callable[[str | None], UserHistory]:
    """A tagging form asks for one user many times in a row."""
    return lru_cache(32)(lambda user_id: UserHistory(model, model.get_profile(user_id)))


type Scorer = Callable[[QueryBatch], list[SparseVector]]
"""Returns each query's scores. They may include excluded tags: `select_top_k` removes those."""
