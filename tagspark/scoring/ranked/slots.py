"""The scratch table in which one query accumulates the evidence from other users, with a row per tag."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model.photos import KeyKind
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile

KEY_KIND_COUNT = len(KeyKind)


class Shared(IntEnum):
    """A share is P(tag | key), averaged over users; a reverse share is P(key | tag)."""

    USERS = 0
    INPUT_MEAN = auto()
    INPUT_MAX = auto()
    INPUT_RAREST = auto()
    INPUT_REVERSE = auto()
    INPUT_LIFT = auto()
    INPUT_USERS_MEAN = auto()
    INPUT_USERS_MAX = auto()
    INPUT_USERS_REVERSE = auto()
    TERM_MAX = auto()
    TERM_SELF = auto()
    """The share for the term that is the tag itself."""


class Similar(IntEnum):
    """Votes of other users' sets. The first six are of sets with an input tag, the rest with a likely tag."""

    MATCH = 0
    FULL_MATCH = auto()
    FAMILIAR_USER = auto()
    FAMILIAR_SET = auto()
    LARGE = auto()
    RELEVANT = auto()
    LIKELY = auto()
    LIKELY_MATCH = auto()


# The columns of `Shared` are followed by a share and a reverse share for each `KeyKind`, and by `Similar`.
KEY_SHARES = len(Shared)
KEY_REVERSE_SHARES = KEY_SHARES + KEY_KIND_COUNT
SIMILAR_SETS = KEY_REVERSE_SHARES + KEY_KIND_COUNT
SHARED_COLUMN_COUNT = SIMILAR_SETS + len(Similar)


class Slots(NamedTuple):
    """A row for each tag that a query has touched. The user's own tags come first, in their local order.

    Attributes:
        by_tag_id: each shared tag's slot, or -1.
        size: (1,), the number of slots in use.
        tag_ids: negative for a phrase of the query's text that is no known tag.
        evidence: (capacity, SHARED_COLUMN_COUNT) float32.
        own_counts: by local tag index; zero between calls.
        row: (3, capacity): the slot, user count and share sum of each entry of the row last read.
        own_sets: room for the indices of all the user's sets.
        user_counts: by shared tag id.
    """

    by_tag_id: np.ndarray
    size: np.ndarray
    tag_ids: np.ndarray
    evidence: np.ndarray
    own_counts: np.ndarray
    row: np.ndarray
    own_sets: np.ndarray
    user_counts: np.ndarray


@kernel_helper
def allocate_slots(tables: GlobalTables, profile: IndexedProfile, phrase_capacity: int) -> Slots:
    tag_count, own_count = len(tables.tag_user_counts), len(profile.tag_ids)
    capacity = tag_count + own_count + phrase_capacity
    by_tag_id, tag_ids = np.full(tag_count, -1, np.int32), np.empty(capacity, np.int64)
    for slot in range(own_count):
        tag_ids[slot] = profile.tag_ids[slot]
        if tag_ids[slot] < tag_count:
            by_tag_id[tag_ids[slot]] = slot
    evidence, row = np.empty((capacity, SHARED_COLUMN_COUNT), np.float32), np.empty((3, capacity), np.int64)
    return Slots(
        by_tag_id,
        np.zeros(1, np.int64),
        tag_ids,
        evidence,
        np.zeros(own_count, np.int64),
        row,
        np.empty(len(profile.indptr) + len(profile.keys), np.int32),
        tables.tag_user_counts,
    )


@scalar_helper
def reset_slots(profile: IndexedProfile, slots: Slots) -> None:
    own_count = len(profile.tag_ids)
    for slot in range(own_count, slots.size[0]):
        if slots.tag_ids[slot] >= 0:
            slots.by_tag_id[slots.tag_ids[slot]] = -1
    slots.size[0] = own_count
    for slot in range(own_count):
        for column in range(SHARED_COLUMN_COUNT):
            slots.evidence[slot, column] = 0
        if profile.tag_ids[slot] < len(slots.by_tag_id):
            user_count = slots.user_counts[profile.tag_ids[slot]]
            slots.evidence[slot, Shared.USERS] = user_count - profile.contributions[slot, 0]


@scalar_helper
def get_slot(slots: Slots, tag_id: int | np.int64) -> int:
    """Return the slot of a tag, adding one if needed. A negative `tag_id` always gets a new one."""
    tag_count = len(slots.by_tag_id)
    if tag_id >= tag_count:  # The user's last local tag has the highest id.
        return len(slots.own_counts) - 1 - (slots.tag_ids[len(slots.own_counts) - 1] - tag_id)
    if tag_id >= 0 and slots.by_tag_id[tag_id] >= 0:
        return int(slots.by_tag_id[tag_id])
    slot = slots.size[0]
    slots.size[0], slots.tag_ids[slot] = slot + 1, tag_id
    for column in range(SHARED_COLUMN_COUNT):
        slots.evidence[slot, column] = 0
    if tag_id >= 0:
        slots.by_tag_id[tag_id], slots.evidence[slot, Shared.USERS] = slot, slots.user_counts[tag_id]
    return slot
