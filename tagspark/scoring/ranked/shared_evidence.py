"""Evidence from other users: the rows of the global tables, less what the query user added to them.

That subtraction is exact. So a training example leaves no trace in its own features, and a feature means
the same in training and in serving.
"""

import math

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model.photos import KeyKind
from tagspark.model.tables import FIXED_POINT_ONE
from tagspark.model.words import HASH_MASK
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile, PairRows, search_sorted
from tagspark.scoring.ranked.slots import (
    KEY_KIND_COUNT,
    KEY_REVERSE_SHARES,
    KEY_SHARES,
    Shared,
    Slots,
    get_slot,
)

_FILTER_SIZE = 2039


@scalar_helper
def add_input_evidence(
    tables: GlobalTables, profile: IndexedProfile, slots: Slots, inputs: np.ndarray, weights: np.ndarray
) -> None:
    """`inputs` are the slots of the input tags to read, rarest first, and `weights` sum to 1."""
    evidence, row = slots.evidence, slots.row
    for index in range(len(inputs)):
        input_users, weight = np.float64(evidence[inputs[index], Shared.USERS]), weights[index]
        for entry in range(_read_tag_row(tables, profile, slots, inputs[index])):
            slot, users, share_sum = row[0, entry], row[1, entry], row[2, entry] / FIXED_POINT_ONE
            share, user_share = share_sum / (input_users + 1), users / (input_users + 2)
            reverse = 1 / (evidence[slot, Shared.USERS] + 2.0)
            lift = min(share * reverse * tables.user_count, 1e4)
            evidence[slot, Shared.INPUT_MEAN] += weight * share
            evidence[slot, Shared.INPUT_MAX] = max(evidence[slot, Shared.INPUT_MAX], share)
            evidence[slot, Shared.INPUT_RAREST] += share if index == 0 else 0.0
            evidence[slot, Shared.INPUT_REVERSE] = max(
                evidence[slot, Shared.INPUT_REVERSE], share_sum * reverse
            )
            evidence[slot, Shared.INPUT_LIFT] += 10 * lift * (1 + evidence[slot, Shared.INPUT_LIFT])
            evidence[slot, Shared.INPUT_USERS_MEAN] += weight * user_share
            evidence[slot, Shared.INPUT_USERS_MAX] = max(evidence[slot, Shared.INPUT_USERS_MAX], user_share)
            evidence[slot, Shared.INPUT_USERS_REVERSE] = max(
                evidence[slot, Shared.INPUT_USERS_REVERSE], users * reverse
            )


@kernel_helper
def add_context_evidence(
    tables: GlobalTables, profile: IndexedProfile, slots: Slots, keys: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of the query's keys, the number of other users who have it, and its IDF."""
    evidence, row, own_sets = slots.evidence, slots.row, slots.own_sets
    user_counts, idfs, kind_totals = np.zeros(len(keys)), np.zeros(len(keys)), np.zeros(KEY_KIND_COUNT)
    # A Bloom filter leaves few of the user's own keys to compare.
    is_queried, own_entries, entry_count = (
        np.zeros(_FILTER_SIZE, np.int8),
        np.empty(len(profile.keys) + 1, np.int32),
        0,
    )
    for key in keys:
        is_queried[key % _FILTER_SIZE] = 1
    for entry in range(len(profile.keys) if len(keys) else 0):
        own_entries[entry_count] = entry
        entry_count += is_queried[profile.keys[entry] % _FILTER_SIZE]
    for index in range(len(keys)):
        key, key_row, own_count = keys[index], search_sorted(tables.keys, keys[index]), 0
        for entry in own_entries[:entry_count]:
            own_sets[own_count] = profile.key_set_indices[entry]
            own_count += profile.keys[entry] == key
        users = tables.key_user_counts[key_row] - (own_count > 0) if key_row >= 0 else 0
        user_counts[index] = users = users if users >= tables.min_users else 0
        idfs[index], kind = 0.1 + max(math.log(tables.user_count / (users + 1)), 0.0), kinds[index]
        if users:
            kind_totals[kind] += idfs[index]
            for entry in range(_read_row(tables.context, key_row, profile, own_sets[:own_count], slots)):
                slot, share_sum = row[0, entry], row[2, entry] / FIXED_POINT_ONE
                share, reverse = share_sum / (users + 1), row[1, entry] / (evidence[slot, Shared.USERS] + 2.0)
                evidence[slot, KEY_SHARES + kind] += idfs[index] * share
                evidence[slot, KEY_REVERSE_SHARES + kind] = max(
                    evidence[slot, KEY_REVERSE_SHARES + kind], reverse
                )
                if kind <= KeyKind.DESCRIPTION.value:
                    evidence[slot, Shared.TERM_MAX] = max(evidence[slot, Shared.TERM_MAX], share)
                    if tables.descriptors[slots.tag_ids[slot], 0] & HASH_MASK == key:
                        evidence[slot, Shared.TERM_SELF] = share
    scales = np.empty(KEY_KIND_COUNT, np.float32)
    for kind in range(KEY_KIND_COUNT):
        scales[kind] = 1 / max(kind_totals[kind], 0.1)
    for slot in range(slots.size[0] if len(keys) else 0):
        for kind in range(KEY_KIND_COUNT):
            evidence[slot, KEY_SHARES + kind] *= scales[kind]
    return user_counts, idfs


@scalar_helper
def get_repetition(
    tables: GlobalTables, profile: IndexedProfile, slots: Slots, slot: int
) -> tuple[float, float]:
    """Return, among a tag's other users: the share of their other sets with it, and whether any has it."""
    tag_id, counts = slots.tag_ids[slot], (0, 0, 0)
    if 0 <= tag_id < len(slots.by_tag_id):
        counts = tables.repetitions[tag_id, 0], tables.repetitions[tag_id, 1], tables.repetitions[tag_id, 2]
        if slot < len(profile.tag_ids):
            own = profile.contributions
            counts = counts[0] - own[slot, 1], counts[1] - own[slot, 2], counts[2] - own[slot, 3]
    return (counts[2] / FIXED_POINT_ONE + 0.4) / (counts[0] + 2), (counts[1] + 0.8) / (counts[0] + 2)


@scalar_helper
def _read_tag_row(tables: GlobalTables, profile: IndexedProfile, slots: Slots, slot: int) -> int:
    start, stop = (
        (profile.tag_indptr[slot], profile.tag_indptr[slot + 1]) if slot < len(profile.tag_ids) else (0, 0)
    )
    own_sets, own_count = slots.own_sets, 0
    for entry in range(start, stop):
        if profile.is_paired[profile.tag_set_indices[entry]]:
            own_sets[own_count], own_count = profile.tag_set_indices[entry], own_count + 1
    return _read_row(tables.cooccurrence, slots.tag_ids[slot], profile, own_sets[:own_count], slots)


@scalar_helper
def _read_row(
    table: PairRows, key_row: int, profile: IndexedProfile, own_sets: np.ndarray, slots: Slots
) -> int:
    """Fill `slots.row`, without the `own_sets` that the row counts, and return its length."""
    indptr, tags, own_counts, by_tag_id, row = (
        profile.indptr,
        profile.local_tag_indices,
        slots.own_counts,
        slots.by_tag_id,
        slots.row,
    )
    for set_index in own_sets:
        for entry in range(indptr[set_index], indptr[set_index + 1]):
            own_counts[tags[entry]] += 1
    length, threshold = 0, table.thresholds[key_row]
    for entry in range(table.indptr[key_row], table.indptr[key_row + 1]):
        slot, users, share_sum = (
            int(by_tag_id[table.tag_ids[entry]]),
            int(table.user_counts[entry]),
            table.share_sums[entry],
        )
        if slot < 0:
            slot = get_slot(slots, np.int64(table.tag_ids[entry]))
        elif slot < len(own_counts) and own_counts[slot]:
            users, share_sum = users - 1, share_sum + -own_counts[slot] * FIXED_POINT_ONE // len(own_sets)
        if users > threshold:  # An entry at the threshold is in the table only because of the query user.
            row[0, length], row[1, length], row[2, length] = slot, users, share_sum
            length += 1
    for slot in range(len(own_counts) if len(own_sets) else 0):
        own_counts[slot] = 0
    return length
