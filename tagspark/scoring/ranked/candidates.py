"""The kernel that gathers the evidence for some queries of one user, and describes their candidates."""

import numpy as np

from tagspark.jit import kernel
from tagspark.model.photos import MAX_KEYS, KeyKind, list_keys
from tagspark.scoring.ranked.features import (
    CANDIDATE_COUNT,
    CANDIDATE_FEATURE_COUNT,
    FEATURE_NAMES,
    Candidates,
    Evidence,
    write_candidates,
    write_query_features,
)
from tagspark.scoring.ranked.habits import compute_habits
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile, Queries
from tagspark.scoring.ranked.own_evidence import compute_own_evidence
from tagspark.scoring.ranked.phrases import MAX_PHRASES, find_phrases
from tagspark.scoring.ranked.retrieval import (
    apply_filter,
    compute_retrieval_scores,
    expand_scores,
    resolve_inputs,
    select_top,
)
from tagspark.scoring.ranked.shared_evidence import add_context_evidence, add_input_evidence
from tagspark.scoring.ranked.slots import KEY_KIND_COUNT, allocate_slots, get_slot, reset_slots
from tagspark.scoring.ranked.user_photos import measure_proximity, select_sets


def compute_candidates(tables: GlobalTables, profile: IndexedProfile, queries: Queries) -> Candidates:
    shape = len(queries.has_prefix), CANDIDATE_COUNT
    candidates = Candidates(
        np.zeros(shape[0], np.int64),
        np.zeros(shape, np.int64),
        np.zeros(shape, np.int64),
        np.zeros((*shape, CANDIDATE_FEATURE_COUNT), np.float32),
        np.zeros((shape[0], len(FEATURE_NAMES) - CANDIDATE_FEATURE_COUNT), np.float32),
    )
    _fill_candidates(tables, profile, queries, candidates)
    return candidates


@kernel
def _fill_candidates(
    tables: GlobalTables, profile: IndexedProfile, queries: Queries, output: Candidates
) -> None:
    slots = allocate_slots(tables, profile, MAX_PHRASES)
    keys, kinds = np.empty(MAX_KEYS, np.int64), np.empty(MAX_KEYS, np.int64)
    for query in range(len(output.counts)):
        reset_slots(profile, slots)
        sets = select_sets(profile, queries.timeline, query)
        inputs = resolve_inputs(tables, slots, sets, queries, query)
        add_input_evidence(tables, profile, slots, inputs.shared, inputs.shared_weights)
        key_count = list_keys(queries.photos, query, keys, kinds)
        key_users, idfs = add_context_evidence(tables, profile, slots, keys[:key_count], kinds[:key_count])
        key_counts, kind_users = np.zeros(KEY_KIND_COUNT), np.zeros(KEY_KIND_COUNT)
        for index in range(key_count):
            key_counts[kinds[index]] += 1
            kind_users[kinds[index]] += key_users[index]
        terms = keys[: int(key_counts[KeyKind.TITLE] + key_counts[KeyKind.DESCRIPTION])]
        proximity = measure_proximity(profile, sets, queries.photos, query, terms, idfs)
        phrases = find_phrases(
            tables, profile, slots, sets.tag_counts, queries.photos, query, terms, key_users, proximity
        )
        own = compute_own_evidence(
            tables,
            profile,
            slots,
            sets,
            proximity,
            inputs.own,
            inputs.own_weights,
            len(inputs.descriptors),
        )
        for tag_id in tables.popular_tag_ids:
            get_slot(slots, np.int64(tag_id))

        scores, inputs_in_text = compute_retrieval_scores(tables, profile, slots, sets, own, phrases, inputs)
        scores, similar_totals = expand_scores(tables, profile, slots, sets, inputs, scores)
        scores = apply_filter(tables, slots, scores, queries, query)
        evidence = Evidence(
            slots,
            sets,
            inputs,
            own,
            phrases,
            scores,
            key_counts,
            kind_users,
            compute_habits(profile, sets),
            similar_totals,
            inputs_in_text,
        )
        write_candidates(
            tables, profile, evidence, select_top(scores, slots.tag_ids, CANDIDATE_COUNT), output, query
        )
        write_query_features(tables, profile, evidence, queries.photos, query, output.query_features[query])
