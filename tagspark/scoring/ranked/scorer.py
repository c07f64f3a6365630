"""From a batch of queries to the arrays that the kernels read, and from their candidates to suggestions."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tagspark.cleaning import clean_tag, clean_tags
from tagspark.csr import compute_indptr
from tagspark.jit import conform_arrays
from tagspark.model.words import Words, describe_tags
from tagspark.scoring.batch import QueryBatch, Ranking
from tagspark.scoring.context import QueryContext
from tagspark.scoring.explanations import explain_candidates
from tagspark.scoring.history import UserHistory, encode_contexts
from tagspark.scoring.query import Query
from tagspark.scoring.ranked.candidates import compute_candidates
from tagspark.scoring.ranked.inputs import Queries, Timeline, load_global_tables
from tagspark.scoring.ranked.phrases import MAX_PHRASE_LENGTH, YEAR_TAG_ID
from tagspark.scoring.ranked.training import load_ranker
from tagspark.scoring.spelling import SpellingIndex, fold_accents

_BLOCK_SIZE = 32
"""Queries per call. Their features then stay in the processor's cache."""


def rank_queries(batch: QueryBatch, top: int, explain: bool) -> Iterator[Ranking]:
    model, indices = batch.model, range(len(batch.queries))
    tables, ranker = model.derive(load_global_tables), model.derive(load_ranker)
    for history, run in itertools.groupby(indices, batch.histories.__getitem__):
        descriptions: dict[int, tuple[str, str, str, bool]] = {}
        for block in itertools.batched(run, _BLOCK_SIZE, strict=False):
            queries = batch.queries[block[0] : block[-1] + 1]
            encoded, words = encode_queries(history, queries)
            candidates = compute_candidates(tables, history.indexed_profile, encoded)
            probabilities = ranker.compute_probabilities(candidates).round(7)
            orders = (-probabilities).argsort(kind="stable")
            for row, query in enumerate(queries):
                order = orders[row, : candidates.counts[row]]
                tag_ids, scores = candidates.tag_ids[row, order].tolist(), probabilities[row, order].tolist()
                ranking, ranks, is_own_by_form = Ranking([], [], [], [], []), [], dict[str, bool]()
                for rank, tag_id in enumerate(tag_ids):
                    if tag_id < 0:
                        tag, label = _read_phrase(history, query, words, encoded, row, tag_id)
                        form, is_own = fold_accents(tag), False
                    else:
                        if tag_id not in descriptions:
                            descriptions[tag_id] = _describe_tag(history, tag_id)
                        tag, label, form, is_own = descriptions[tag_id]
                    # Of tags that differ only in accents, a second needs the user to write both.
                    if (
                        not tag
                        or model.is_denied(tag)
                        or (form in is_own_by_form and not (is_own and is_own_by_form[form]))
                    ):
                        continue
                    is_own_by_form[form] = is_own
                    ranks.append(order[rank])
                    ranking.append_suggestion(tag, label, max(scores[rank], 1e-7), not is_own)
                    if len(ranks) == top:
                        break
                if explain:
                    ranking.reasons[:] = explain_candidates(
                        _resolve_context(history, query),
                        candidates.tag_ids[row, ranks],
                        candidates.features[row, ranks],
                    )
                yield ranking


def encode_queries(history: UserHistory, queries: Sequence[Query]) -> tuple[Queries, Words]:
    rows, contexts = zip(*(history.find_burst(query.context) for query in queries), strict=True)
    hidden_photos, (context, words) = np.array(rows), encode_contexts(contexts)
    stops, no_index = np.full(len(queries), len(history.profile.photos.public)), np.full(len(queries), -1)
    positions, times = history.locate_queries(hidden_photos, context, bool(queries[0].history))
    timeline = Timeline(no_index + 1, stops, hidden_photos, no_index, positions, times)
    inputs = [_resolve_inputs(history, query) for query in queries]
    filters = [_list_filter(history, query) for query in queries]
    tags, tag_ids, weights = (
        zip(*itertools.chain.from_iterable(inputs), strict=True) if any(inputs) else ((), (), ())
    )
    encoded = Queries(
        photos=conform_arrays(context),
        timeline=conform_arrays(timeline),
        input_indptr=compute_indptr(np.array(list(map(len, inputs)))),
        input_tag_ids=np.array(tag_ids),
        input_weights=np.array(weights),
        input_descriptors=describe_tags(tags),
        has_prefix=np.array([bool(query.prefix) for query in queries]),
        filter_indptr=compute_indptr(np.array(list(map(len, filters)))),
        filter_tag_ids=np.concatenate(filters),
    )
    return conform_arrays(encoded), words


def _resolve_inputs(history: UserHistory, query: Query) -> list[tuple[str, int, float]]:
    """Return each input tag with the id of its nearest known form, or -1, and its relative weight."""
    max_weight = max(query.input_tags.values(), default=1)
    return [
        (tag, history.find_nearest_tag_id(tag), weight / max_weight)
        for tag, weight in sorted(query.input_tags.items())
    ]


def _resolve_context(history: UserHistory, query: Query) -> QueryContext:
    """Return the query as the ranker read it, for the reasons."""
    tag_ids = np.array([tag_id for _, tag_id, _ in _resolve_inputs(history, query) if tag_id >= 0], int)
    return QueryContext(history, replace(query, input_tags=dict.fromkeys(history.get_tags(tag_ids), 1.0)))


def _list_filter(history: UserHistory, query: Query) -> np.ndarray:
    excluded = history.find_tag_ids(query.excluded_tags)
    return np.setdiff1d(history.complete_prefix(query.prefix), excluded) if query.prefix else excluded


def _describe_tag(history: UserHistory, tag_id: int) -> tuple[str, str, str, bool]:
    """Return the clean tag, its label, its unaccented form, and whether the user has used it."""
    profile, vocabulary = history.profile, history.model.vocabulary
    shared_tags, index = vocabulary.tag_list, int(profile.tag_ids.searchsorted(np.int32(tag_id)))
    tag = (
        shared_tags[tag_id] if tag_id < len(shared_tags) else history.unshared_tags[tag_id - len(shared_tags)]
    )
    is_own = index < len(profile.tag_ids) and int(profile.tag_ids[index]) == tag_id
    label = profile.spellings[index] if is_own else vocabulary.labels[tag_id]
    return tag, label or tag, fold_accents(tag), is_own


def _read_phrase(
    history: UserHistory, query: Query, words: Words, encoded: Queries, row: int, tag_id: int
) -> tuple[str, str]:
    """Return the clean tag and the label of a new phrase. The tag is empty if the query does not allow it."""
    if tag_id == YEAR_TAG_ID:
        label = str(encoded.photos.months[row] // 12)
    else:
        first, further_count = divmod(-2 - tag_id, MAX_PHRASE_LENGTH)
        label = words.get_phrase(words.indptr[row] + first, words.indptr[row] + first + further_count)
    model, cleaning = history.model, history.model.settings.tags.clean
    tag = clean_tag(label, cleaning)
    is_allowed = not query.prefix or len(SpellingIndex([tag], [label]).complete(query.prefix))
    if model.restrictions.denylist:  # A new tag must not bring back a denied word in another form.
        parts = clean_tags([label, *unicodedata.normalize("NFKC", label).replace("-", " ").split()], cleaning)
        is_allowed = is_allowed and not any(
            model.is_denied(part) or model.is_denied(fold_accents(part)) for part in parts
        )
    return tag if is_allowed and tag not in query.excluded_tags and tag not in query.input_tags else "", label
