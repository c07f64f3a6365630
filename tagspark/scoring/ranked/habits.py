"""How the query user's nearest photos got their tags: from their own text, or from the photo before."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper
from tagspark.model.words import HASH_MASK, IN_DESCRIPTION, hash_year, join_hashes
from tagspark.scoring.ranked.inputs import IndexedProfile
from tagspark.scoring.ranked.user_photos import VisibleSets

_PHOTO_COUNT, _MAX_TAGS, _MAX_PHRASE_LENGTH = 16, 60, 4


class Habit(IntEnum):
    """Shares over the nearest photos, the nearer ones weighing more."""

    TITLE_WORDS_AS_TAGS = 0
    DESCRIPTION_WORDS_AS_TAGS = auto()
    TAGS_IN_TEXT = auto()
    PHOTOS_WITH_YEAR = auto()
    TAGS_CARRIED_OVER = auto()
    SETS_REPEATED = auto()


class TagHabit(IntEnum):
    """For one tag, the summed weights of the nearest photos that have it."""

    ON_PHOTO = 0
    IN_TEXT_AND_ON_PHOTO = auto()
    """A photo's year counts as its text."""
    CARRIED_OVER = auto()
    DROPPED = auto()


HABIT_COUNT, TAG_HABIT_COUNT = len(Habit), len(TagHabit)


class Habits(NamedTuple):
    shares: np.ndarray
    by_tag: np.ndarray
    """(local_tag_count, TAG_HABIT_COUNT)."""


@kernel_helper
def compute_habits(profile: IndexedProfile, sets: VisibleSets) -> Habits:
    photos, indptr, tags, descriptors = (
        profile.photos,
        profile.indptr,
        profile.local_tag_indices,
        profile.descriptors,
    )
    hits, totals = np.zeros(HABIT_COUNT), np.zeros(HABIT_COUNT)
    by_tag, last_seen = (
        np.zeros((len(profile.tag_ids), TAG_HABIT_COUNT), np.float32),
        np.zeros(len(profile.tag_ids), np.int32),
    )
    # The photos before the query, or else those after it.
    photo_count, nearer_set = min(sets.earlier_photo_count or len(sets.compared_photos), _PHOTO_COUNT), -1
    for step in range(photo_count):
        photo, weight = sets.compared_photos[step], 2 / (step + 2)
        set_index, words = (
            photos.set_indices[photo],
            photos.words[photos.word_indptr[photo] : photos.word_indptr[photo + 1]],
        )
        start, stop = indptr[set_index], min(indptr[set_index + 1], indptr[set_index] + _MAX_TAGS)
        in_text = 0
        for first in range(len(words)):
            phrase_hash, is_tag = 0, False
            for last in range(first, min(first + _MAX_PHRASE_LENGTH, len(words))):
                phrase_hash = join_hashes(phrase_hash, words[last])
                for entry in range(start, stop):
                    if descriptors[tags[entry], 0] & HASH_MASK == phrase_hash:
                        in_text, is_tag = in_text | 1 << int(entry - start), True
            habit = (
                Habit.DESCRIPTION_WORDS_AS_TAGS
                if words[first] & IN_DESCRIPTION
                else Habit.TITLE_WORDS_AS_TAGS
            )
            hits[habit] += weight * is_tag
            totals[habit] += weight
        year_hash = hash_year(int(photos.months[photo]) // 12)
        for entry in range(start, stop):
            tag, is_year = tags[entry], descriptors[tags[entry], 0] & HASH_MASK == year_hash
            is_in_text, is_carried = in_text >> int(entry - start) & 1, step > 0 and last_seen[tag] == step
            by_tag[tag, TagHabit.ON_PHOTO] += weight
            by_tag[tag, TagHabit.IN_TEXT_AND_ON_PHOTO] += weight * (is_in_text or is_year)
            hits[Habit.TAGS_IN_TEXT] += weight * is_in_text
            totals[Habit.TAGS_IN_TEXT] += weight * (len(words) > 0)
            hits[Habit.PHOTOS_WITH_YEAR] += weight * is_year
            if step and set_index != nearer_set:
                by_tag[tag, TagHabit.CARRIED_OVER if is_carried else TagHabit.DROPPED] += weight
                hits[Habit.TAGS_CARRIED_OVER] += weight * is_carried
                totals[Habit.TAGS_CARRIED_OVER] += weight
            last_seen[tag] = step + 1
        totals[Habit.PHOTOS_WITH_YEAR] += weight * (photos.months[photo] >= 0)
        hits[Habit.SETS_REPEATED] += weight * (set_index == nearer_set)
        totals[Habit.SETS_REPEATED] += weight * (step > 0)
        nearer_set = set_index
    for habit_index in range(HABIT_COUNT):
        hits[habit_index] = (hits[habit_index] + 0.15) / (totals[habit_index] + 0.5)
    return Habits(hits, by_tag)
