"""Simulated tagging effort: the fraction of a photo's tags that a user accepts instead of typing."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from msgspec import Struct, field

from tagspark.evaluation.significance import compute_margin, compute_standard_error

VISIBLE_SUGGESTION_COUNT = 5
_MAX_TAG_COUNT = 75  # Flickr's limit for a photo; it bounds the cost of one query

type SuggestFunction = Callable[[str, list[str]], Sequence[str]]
"""Maps a query id and the tags entered so far to the top VISIBLE_SUGGESTION_COUNT tags."""


class Effort(Struct):
    accepted_fraction: float = field(name="saved")
    margin: float | None
    query_count: int = field(name="queries")


def count_accepted_tags(query_id: str, target_tags: Sequence[str], suggest: SuggestFunction) -> int:
    """Simulate a user who enters `target_tags` into an empty form.

    At each step they accept the first suggestion that is a remaining target tag, or else type the next one.
    """
    entered_tags: list[str] = []
    remaining_tags, accepted_count = list(target_tags), 0
    while remaining_tags:
        accepted_tags = [tag for tag in suggest(query_id, entered_tags) if tag in remaining_tags]
        accepted_count += bool(accepted_tags)
        entered_tags = [*entered_tags, (accepted_tags or remaining_tags)[0]]
        remaining_tags.remove(entered_tags[-1])
    return accepted_count


def simulate_effort(queries: pd.DataFrame, suggest: SuggestFunction, query_count: int, seed: int) -> Effort:
    """Average the accepted fraction over a sample of `query_count` queries that depends only on `seed`.

    The input tags are typed first. The ground-truth tags are shuffled, since many dumps sort their tags.
    """
    rng = np.random.default_rng(seed)
    sample, fractions = queries.iloc[rng.permutation(len(queries))[:query_count]], []
    for query in sample.itertuples():
        ground_truth_tags = sorted(query.hidden)
        rng.shuffle(ground_truth_tags)
        target_tags = [*query.tags, *ground_truth_tags][:_MAX_TAG_COUNT]
        fractions.append(count_accepted_tags(query.query_id, target_tags, suggest) / len(target_tags))
    margin = compute_margin(compute_standard_error(np.array(fractions), sample["user_id"]), len(fractions))
    return Effort(float(np.mean(fractions)), margin, len(fractions))
