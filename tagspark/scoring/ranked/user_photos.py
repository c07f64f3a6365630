"""The photos of its user that a query sees, and how close their tag sets are to the query's context."""

import math
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model.photos import Photos, get_term
from tagspark.model.words import HASH_MASK
from tagspark.scoring.ranked.inputs import IndexedProfile, Timeline

# These bound a query's cost. The photos before the query and those after it share each limit.
_MAX_VISIBLE_PHOTOS = 10_000
_MAX_COMPARED_PHOTOS = 1_500

FAR = 1e12
"""A gap in seconds or metres that stands for none."""
_METRES_PER_DEGREE = 111_000.0
_TERM_TABLE_SIZE = 2048


class VisibleSets(NamedTuple):
    """A row for each visible tag set: first those before the query, then those after, nearest first.

    Attributes:
        rows: by set index, the row or -1.
        steps: how many sets lie between the query and the set's nearest photo.
        ages: that photo's distance from the query, in days.
        tag_counts: by local tag index, the number of visible sets with the tag.
        compared_photos: the nearest photos. The first `earlier_photo_count` precede the query.
    """

    rows: np.ndarray
    set_indices: np.ndarray
    photo_counts: np.ndarray
    steps: np.ndarray
    ages: np.ndarray
    earlier_set_count: int
    tag_counts: np.ndarray
    compared_photos: np.ndarray
    earlier_photo_count: int


class Proximity(NamedTuple):
    """By row of `VisibleSets`, the best value over the set's photos.

    Attributes:
        text: the similarity of title and description, in [0, 1].
        taken_gaps, posted_gaps, distances: in seconds and metres, or `FAR`.
        joint: the product of the similarities in text, time and location.
        term_photo_counts: by query term, the photos whose text has it.
        term_tag_counts: those of them that have the term as a tag too.
    """

    text: np.ndarray
    taken_gaps: np.ndarray
    posted_gaps: np.ndarray
    distances: np.ndarray
    joint: np.ndarray
    term_photo_counts: np.ndarray
    term_tag_counts: np.ndarray


@scalar_helper
def share_limit(limit: int, other_count: int) -> int:
    """Return one side's part of `limit`: half, and what the other side's `other_count` items leave."""
    return max(limit // 2, limit - other_count)


@kernel_helper
def select_sets(profile: IndexedProfile, timeline: Timeline, query: int) -> VisibleSets:
    photos, indptr, tags = profile.photos, profile.indptr, profile.local_tag_indices
    position = max(timeline.positions[query], timeline.starts[query])
    earlier_count, later_count = position - timeline.starts[query], timeline.stops[query] - position
    start = position - min(earlier_count, share_limit(_MAX_VISIBLE_PHOTOS, later_count))
    stop = position + min(later_count, share_limit(_MAX_VISIBLE_PHOTOS, earlier_count))
    hidden_photo, hidden_set = timeline.hidden_photos[query], timeline.hidden_sets[query]
    rows, tag_counts = np.full(len(indptr) - 1, -1, np.int32), np.zeros(len(profile.tag_ids), np.int32)
    set_indices, photo_counts = np.empty(stop - start, np.int32), np.zeros(stop - start, np.int32)
    steps, ages, compared = (
        np.empty(stop - start, np.int32),
        np.empty(stop - start),
        np.empty(stop - start, np.int32),
    )
    set_count = compared_count = earlier_set_count = earlier_photo_count = 0
    for direction in (-1, 1):
        earlier_set_count, earlier_photo_count = set_count, compared_count
        max_compared = share_limit(_MAX_COMPARED_PHOTOS, later_count if direction < 0 else earlier_count)
        for photo in range(position - 1, start - 1, -1) if direction < 0 else range(position, stop, 1):
            set_index = photos.set_indices[photo]
            if photo == hidden_photo or set_index == hidden_set:
                continue
            if compared_count - earlier_photo_count < max_compared:
                compared[compared_count], compared_count = photo, compared_count + 1
            if rows[set_index] < 0:
                time = (
                    photos.taken_at[photo] if math.isnan(photos.posted_at[photo]) else photos.posted_at[photo]
                )
                age = abs(timeline.times[query] - time) / 86_400
                rows[set_index], set_indices[set_count] = set_count, set_index
                steps[set_count], ages[set_count] = set_count - earlier_set_count, age if age < 1e4 else 1e4
                set_count += 1
                for entry in range(indptr[set_index], indptr[set_index + 1]):
                    tag_counts[tags[entry]] += 1
            photo_counts[rows[set_index]] += 1
    return VisibleSets(
        rows,
        set_indices[:set_count],
        photo_counts,
        steps,
        ages,
        earlier_set_count,
        tag_counts,
        compared[:compared_count],
        earlier_photo_count,
    )


@kernel_helper
def measure_proximity(
    profile: IndexedProfile,
    sets: VisibleSets,
    queries: Photos,
    query: int,
    terms: np.ndarray,
    term_weights: np.ndarray,
) -> Proximity:
    """`terms` are the query's distinct terms, and `term_weights` their IDFs among other users."""
    photos, set_count = profile.photos, len(sets.set_indices)
    similarities, term_photo_counts, term_tag_counts = _compare_texts(profile, sets, terms, term_weights)
    text, joint = np.zeros(set_count), np.zeros(set_count)
    taken_gaps, posted_gaps, distances = (
        np.full(set_count, FAR),
        np.full(set_count, FAR),
        np.full(set_count, FAR),
    )
    taken_at, posted_at = queries.taken_at[query], queries.posted_at[query]
    latitude, longitude = np.float64(queries.latitudes[query]), np.float64(queries.longitudes[query])
    longitude_scale = math.cos(math.radians(latitude))
    has_context = len(terms) or not (math.isnan(taken_at) and math.isnan(posted_at) and math.isnan(latitude))
    photo_count = len(sets.compared_photos) if has_context else 0
    taken, posted, metres, products = (
        np.empty(photo_count),
        np.empty(photo_count),
        np.empty(photo_count),
        np.empty(photo_count),
    )
    for index in range(photo_count):
        photo = sets.compared_photos[index]
        taken[index], posted[index] = (
            abs(photos.taken_at[photo] - taken_at),
            abs(photos.posted_at[photo] - posted_at),
        )
        north = np.float64(photos.latitudes[photo]) - latitude
        east = (np.float64(photos.longitudes[photo]) - longitude) * longitude_scale
        metres[index] = north * north + east * east
    for index in range(photo_count):  # A loop without indirect indexing is vectorised.
        metres[index] = math.sqrt(metres[index]) * _METRES_PER_DEGREE
        decay = _decay(taken[index], 7_200) * _decay(posted[index], 7_200) * _decay(metres[index], 500)
        products[index] = (similarities[index] + 0.05) * decay
    for index in range(photo_count):
        row = sets.rows[photos.set_indices[sets.compared_photos[index]]]
        # A comparison with NaN is false.
        taken_gaps[row] = taken[index] if taken[index] < taken_gaps[row] else taken_gaps[row]
        posted_gaps[row] = posted[index] if posted[index] < posted_gaps[row] else posted_gaps[row]
        distances[row] = metres[index] if metres[index] < distances[row] else distances[row]
        text[row], joint[row] = max(text[row], similarities[index]), max(joint[row], products[index])
    return Proximity(text, taken_gaps, posted_gaps, distances, joint, term_photo_counts, term_tag_counts)


@scalar_helper
def _decay(gap: float, scale: float) -> float:
    """Fall from 1, to a floor that an unknown gap is a little above."""
    decay = 0.03 + math.sqrt(scale / (scale + gap))
    return decay if decay > 0 else 0.1


@kernel_helper
def _compare_texts(
    profile: IndexedProfile, sets: VisibleSets, terms: np.ndarray, term_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each compared photo's similarity, and the last two fields of `Proximity`."""
    photo_count, word_indptr, words = (
        len(sets.compared_photos),
        profile.photos.word_indptr,
        profile.photos.words,
    )
    similarities, photo_counts, tag_counts = np.zeros(photo_count), np.zeros(len(terms)), np.zeros(len(terms))
    if not len(terms):
        return similarities, photo_counts, tag_counts
    table, term_masks = np.zeros(_TERM_TABLE_SIZE, np.int64), np.zeros(photo_count, np.int64)
    for term in range(len(terms)):
        table[terms[term] % _TERM_TABLE_SIZE] = term  # A collision costs one term's matches.
    indptr, tags, descriptors, set_indices = (
        profile.indptr,
        profile.local_tag_indices,
        profile.descriptors,
        profile.photos.set_indices,
    )
    for index in range(photo_count):
        photo, mask = sets.compared_photos[index], 0
        for word in range(word_indptr[photo], word_indptr[photo + 1]):
            key = get_term(words, word, word_indptr[photo + 1])
            term = table[key & _TERM_TABLE_SIZE - 1]
            if terms[term] == key and not mask >> term & 1:
                mask |= 1 << term
                photo_counts[term] += 1
                for entry in range(indptr[set_indices[photo]], indptr[set_indices[photo] + 1]):
                    tag_counts[term] += descriptors[tags[entry], 0] & HASH_MASK == key
        term_masks[index] = mask
    weights, total_weight = np.empty(len(terms)), 0.0
    for term in range(len(terms)):
        weights[term] = term_weights[term] * (0.5 + math.log((photo_count + 1) / (photo_counts[term] + 1)))
        total_weight += weights[term]
    for index in range(photo_count):
        if term_masks[index]:
            weight = match_count = 0.0
            for term in range(len(terms)):
                if term_masks[index] >> term & 1:
                    weight, match_count = weight + weights[term], match_count + 1
            photo = sets.compared_photos[index]
            similarities[index] = (
                weight / total_weight * math.sqrt(match_count / (word_indptr[photo + 1] - word_indptr[photo]))
            )
    return similarities, photo_counts, tag_counts
