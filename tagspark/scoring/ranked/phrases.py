"""Candidates from the query's own text: runs of its words, and its year."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model import words as flags
from tagspark.model.photos import NO_MONTH, Photos
from tagspark.model.words import HASH_MASK, MAX_WORDS, hash_year, join_hashes
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile, search_sorted
from tagspark.scoring.ranked.slots import Shared, Slots, get_slot
from tagspark.scoring.ranked.user_photos import Proximity

MAX_PHRASE_LENGTH = 12
"""In characters of a script without spaces. Three of those count as one word."""
MAX_PHRASES = MAX_WORDS * MAX_PHRASE_LENGTH + 1
YEAR_TAG_ID = -1
"""Any other phrase that is no known tag has the id `-2 - (first_word * MAX_PHRASE_LENGTH + length - 1)`."""


class Phrase(IntEnum):
    IN_TITLE = 0
    IN_DESCRIPTION = auto()
    IS_YEAR = auto()
    IS_NEW = auto()
    WORD_COUNT = auto()
    CHARACTER_COUNT = auto()
    CAPITALIZED = auto()
    NUMBER = auto()
    STARTS_CLAUSE = auto()
    ENDS_CLAUSE = auto()
    POSITION = auto()
    WITHIN_KNOWN_PHRASE = auto()
    TERM_USERS = auto()
    OWN_TEXT_COUNT = auto()
    OWN_TAG_RATE = auto()


PHRASE_COLUMN_COUNT = len(Phrase)


class Phrases(NamedTuple):
    slots: np.ndarray
    hashes: np.ndarray
    evidence: np.ndarray
    """(phrase_count, PHRASE_COLUMN_COUNT)."""


@scalar_helper
def is_known(tables: GlobalTables, slots: Slots, tag_counts: np.ndarray, slot: int) -> bool:
    """Return whether the query may see a tag: on a visible photo, or on enough other users' photos."""
    return (slot < len(tag_counts) and tag_counts[slot] > 0) or slots.evidence[
        slot, Shared.USERS
    ] >= tables.min_users


@kernel_helper
def find_phrases(
    tables: GlobalTables,
    profile: IndexedProfile,
    slots: Slots,
    tag_counts: np.ndarray,
    queries: Photos,
    query: int,
    terms: np.ndarray,
    term_user_counts: np.ndarray,
    proximity: Proximity,
) -> Phrases:
    """Return the phrases that are known tags, and the short ones that could be new tags."""
    words = queries.words[queries.word_indptr[query] : queries.word_indptr[query + 1]]
    capacity, count, known_stop = len(words) * MAX_PHRASE_LENGTH + 1, 0, 0
    phrase_slots, hashes = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    evidence = np.empty((capacity, PHRASE_COLUMN_COUNT), np.float32)
    if queries.months[query] != NO_MONTH:
        hashes[0], count = hash_year(int(queries.months[query]) // 12), 1
        slot = _find_known_slot(tables, profile, slots, tag_counts, hashes[0])
        phrase_slots[0], evidence[0] = slot if slot >= 0 else get_slot(slots, YEAR_TAG_ID), 0
        evidence[0, Phrase.IS_YEAR], evidence[0, Phrase.IS_NEW] = 1, slot < 0
    for first in range(len(words)):
        phrase_hash = size = capitalized_count = character_count = 0
        in_description, first_row = words[first] & flags.IN_DESCRIPTION, count
        for last in range(first, len(words)):
            size += 1 if words[last] & flags.UNSPACED else 3
            if size > MAX_PHRASE_LENGTH or words[last] & flags.IN_DESCRIPTION != in_description:
                break
            if last > first and words[last] & flags.AFTER_PUNCTUATION and size > 6:
                break
            phrase_hash, length = join_hashes(phrase_hash, words[last]), last - first + 1
            character_count += flags.get_length(words[last])
            capitalized_count += words[last] & flags.CAPITALIZED != 0
            starts_clause = _starts_clause(words, first)
            ends_clause = _starts_clause(words, last + 1)
            slot, row = _find_known_slot(tables, profile, slots, tag_counts, phrase_hash), 0
            is_word = length == 1 and not words[first] & flags.UNSPACED
            is_name = capitalized_count == length and size <= 9
            if not in_description:  # as in `Puerta de Toledo`
                is_name = (starts_clause and ends_clause) or words[first] & words[
                    last
                ] & flags.CAPITALIZED != 0
            if slot < 0 and not (is_word or is_name):
                continue
            if slot >= 0 and length > 1:
                known_stop = max(known_stop, last + 1)
                evidence[first_row:count, Phrase.WITHIN_KNOWN_PHRASE] = 1
            while row < count and hashes[row] != phrase_hash:
                row += 1
            if row == count:
                tag_id = -2 - (first * MAX_PHRASE_LENGTH + length - 1)
                phrase_slots[row] = slot if slot >= 0 else get_slot(slots, tag_id)
                hashes[row], evidence[row], count = phrase_hash, 0, count + 1
                evidence[row, Phrase.IS_NEW], evidence[row, Phrase.WORD_COUNT] = slot < 0, size / 3
                evidence[row, Phrase.CAPITALIZED] = capitalized_count / length
                evidence[row, Phrase.NUMBER] = words[first] & flags.NUMBER != 0
                evidence[row, Phrase.STARTS_CLAUSE], evidence[row, Phrase.ENDS_CLAUSE] = (
                    starts_clause,
                    ends_clause,
                )
                evidence[row, Phrase.CHARACTER_COUNT] = character_count
                evidence[row, Phrase.POSITION] = 1 / (first + 1)
                evidence[row, Phrase.WITHIN_KNOWN_PHRASE] = last + (slot >= 0 and length > 1) < known_stop
                for term in range(len(terms)):
                    if terms[term] == (
                        phrase_hash if words[first] & flags.UNSPACED else words[first] & HASH_MASK
                    ):
                        photo_count = proximity.term_photo_counts[term]
                        evidence[row, Phrase.TERM_USERS] = term_user_counts[term]
                        evidence[row, Phrase.OWN_TEXT_COUNT] = photo_count
                        if terms[term] == phrase_hash:
                            evidence[row, Phrase.OWN_TAG_RATE] = (proximity.term_tag_counts[term] + 0.15) / (
                                photo_count + 0.5
                            )
            evidence[row, Phrase.IN_DESCRIPTION if in_description else Phrase.IN_TITLE] += 1
    return Phrases(phrase_slots[:count], hashes[:count], evidence[:count])


@scalar_helper
def _starts_clause(words: np.ndarray, index: int) -> bool:
    """Return whether the word follows punctuation or a change of script, or is past the end."""
    return index == len(words) or bool(
        words[index] & flags.AFTER_PUNCTUATION or (words[index] ^ words[index - 1]) & flags.UNSPACED
    )


@scalar_helper
def _find_known_slot(
    tables: GlobalTables, profile: IndexedProfile, slots: Slots, tag_counts: np.ndarray, phrase_hash: int
) -> int:
    for index in (tables.tag_index, profile.unshared_index):
        found = search_sorted(index.hashes, phrase_hash)
        if found >= 0:
            slot = get_slot(slots, np.int64(index.tag_ids[found]))
            return slot if is_known(tables, slots, tag_counts, slot) else -1
    return -1
