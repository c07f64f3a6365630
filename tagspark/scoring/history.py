"""A user's profile, with everything that can be derived from it before any input tag is known."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
lazy from scipy.sparse import csc_array, csr_array

from tagspark.csr import build_binary_matrix, compute_indptr, take_rows
from tagspark.model.manifest import Space
from tagspark.model.photos import Photos, hash_photo_ids
from tagspark.model.reader import Model
from tagspark.model.tables import Profile, find_sorted
from tagspark.model.words import Words, split_words
from tagspark.scoring.query import HistoryPhoto, PhotoContext
from tagspark.scoring.ranked.inputs import IndexedProfile, index_profile, load_global_tables, locate_queries
from tagspark.scoring.sparse import SparseVector
from tagspark.scoring.spelling import SpellingIndex
lazy from tagspark.harmony.weights import bm25_saturation, term_frequency

_SECONDS_PER_DAY = 86_400.0
_SECONDS_PER_MINUTE = 60.0


class UserHistory:
    """One user's queries share an instance, and so its caches."""

    def __init__(self, model: Model, profile: Profile, visible_rows: np.ndarray | None = None) -> None:
        """`visible_rows` are the photos that no history entry replaces, in order."""
        self.model, self._counted_profile, self._visible_rows = model, profile, visible_rows
        self.profile = (
            profile if visible_rows is None else replace(profile, photos=profile.photos.take(visible_rows))
        )
        self.unshared_tags = list(profile.unshared_tags)
        self._unit_vectors: dict[tuple[Space, str], SparseVector] = {}

    @cached_property
    def matrix(self) -> csr_array:
        """P: (set_count, local_tag_count), binary."""
        profile = self.profile
        return build_binary_matrix(profile.indptr, profile.local_tag_indices, len(profile.tag_ids))

    @cached_property
    def transposed(self) -> csc_array:
        return self.matrix.T

    @cached_property
    def set_counts(self) -> np.ndarray:
        """(local_tag_count,) float64: the number of tag sets with each tag."""
        profile = self.profile
        return np.bincount(profile.local_tag_indices, minlength=len(profile.tag_ids)).astype(np.float64)

    @cached_property
    def entry_photo_counts(self) -> np.ndarray:
        """For each entry of `profile.local_tag_indices`, the number of photos with its set."""
        profile = self.profile
        return np.bincount(profile.photos.set_indices, minlength=len(profile.public)).repeat(
            np.diff(profile.indptr)
        )

    @cached_property
    def photo_counts(self) -> np.ndarray:
        """(local_tag_count,) float64: the number of photos with each tag."""
        return np.bincount(self.profile.local_tag_indices, self.entry_photo_counts, len(self.profile.tag_ids))

    @cached_property
    def photo_times(self) -> np.ndarray:
        """Ascending: a history entry follows the stored photos, whatever its time."""
        return np.maximum.accumulate(self.profile.photos.times)

    @cached_property
    def ages(self) -> np.ndarray:
        """(set_count,): days since each set's last use. A query counts as one day after the newest set."""
        times = self.profile.last_used
        if not len(times) or times[-1] == -np.inf:
            return np.ones(len(times))
        oldest = times[times.searchsorted(-np.inf, "right")]
        return (times[-1] - np.maximum(times, oldest - _SECONDS_PER_DAY)) / _SECONDS_PER_DAY + 1

    @cached_property
    def indexed_profile(self) -> IndexedProfile:
        return index_profile(self.model.derive(load_global_tables), self._counted_profile, self._visible_rows)

    @cached_property
    def denied_tag_ids(self) -> np.ndarray:
        model = self.model
        unshared = (
            model.tag_count + index for index, tag in enumerate(self.unshared_tags) if model.is_denied(tag)
        )
        return np.append(model.denied_tag_ids, np.fromiter(unshared, np.int32))

    def find_photo(self, photo_id: str) -> int:
        """Return the index of the photo with this id, or -1."""
        if not photo_id:
            return -1
        matches = (self.profile.photos.id_hashes == hash_photo_ids([photo_id])[0]).nonzero()[0]
        return matches[-1] if len(matches) else -1

    def find_burst(self, context: PhotoContext) -> tuple[int, PhotoContext]:
        """Like `find_photo`, but move a stored photo and its times to the start of its burst.

        `ranked` so gives one answer for the whole burst.
        """
        photos, row = self.profile.photos, self.find_photo(context.photo_id)
        if row < 0 or (start := self._burst_starts[row]) == row:
            return row, context
        # A time that is unknown, or not the stored one, stays.
        taken_at = (
            float(photos.taken_at[start]) if context.taken_at == photos.taken_at[row] else context.taken_at
        )
        posted_at = (
            float(photos.posted_at[start])
            if context.posted_at == photos.posted_at[row]
            else context.posted_at
        )
        return start, context._replace(taken_at=taken_at, posted_at=posted_at)

    def locate_queries(
        self, rows: np.ndarray, contexts: Photos, has_history: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `Timeline.positions` and `Timeline.times`. `rows` has each query's own photo, or -1."""
        photos = self.profile.photos
        stops = np.full(len(rows), len(photos.public))
        positions, times = locate_queries(photos, self.photo_times, contexts, stops)
        if has_history or rows.max() >= 0:
            if has_history:  # Only an upload time or a stored photo places a query before its history.
                positions = np.where(np.isnan(contexts.posted_at) & (rows < 0), stops, positions)
            is_unlocated = (rows >= 0) & (positions == stops) & np.isnan(contexts.posted_at)
            positions = np.where(is_unlocated, rows, positions)
            times = np.where(is_unlocated, np.append(self.photo_times, 0)[rows], times)
        return positions, times

    def is_known(self, tag: str, allows_other_forms: bool) -> bool:
        """Return whether `tag` is the user's own, or shared by enough users who are not forgotten."""
        tag_id = self.find_nearest_tag_id(tag) if allows_other_forms else self.find_tag_id(tag)
        return tag_id not in (None, -1) and (
            tag_id not in self.model.forgotten_tag_ids or tag_id in self.profile.tag_ids
        )

    def find_tag_id(self, tag: str) -> int | None:
        """Return the id of a tag that is shared or the user's own."""
        if (tag_id := find_sorted(self.model.vocabulary.tag_list, tag)) is not None:
            return tag_id
        index = find_sorted(self.unshared_tags, tag)
        return None if index is None else self.model.tag_count + index

    def find_tag_ids(self, tags: Iterable[str]) -> np.ndarray:
        """Return the int32 ids of those `tags` that are shared or the user's own."""
        return np.array([tag_id for tag_id in map(self.find_tag_id, tags) if tag_id is not None], np.int32)

    def find_nearest_tag_id(self, tag: str) -> int:
        """Return the id of `tag`; else of the user's own form of it, or of the most used one; else -1."""
        if (tag_id := self.find_tag_id(tag)) is not None:
            return tag_id
        if len(indices := self._spelling_index.find_known_forms(tag)):
            return int(self.profile.tag_ids[indices[self.set_counts[indices].argmax()]])
        tag_ids = self.model.derive(_index_vocabulary).find_known_forms(tag)
        return int(tag_ids[self.model.tag_user_counts[tag_ids].argmax()]) if len(tag_ids) else -1

    def complete_prefix(self, prefix: str) -> np.ndarray:
        """Return the ascending ids of the tags that complete `prefix`; with a typo, if none does without."""
        shared, own = self.model.derive(_index_vocabulary), self._spelling_index
        tag_ids = np.union1d(shared.complete(prefix), self.profile.tag_ids[own.complete(prefix)])
        if len(tag_ids):
            return tag_ids
        return np.union1d(
            shared.complete_with_typos(prefix), self.profile.tag_ids[own.complete_with_typos(prefix)]
        )

    def get_tags(self, tag_ids: np.ndarray) -> list[str]:
        shared, unshared = self.model.vocabulary.tag_list, self.unshared_tags
        tag_count = len(shared)
        return [
            shared[tag_id] if tag_id < tag_count else unshared[tag_id - tag_count]
            for tag_id in tag_ids.tolist()
        ]

    def get_unit_vector(self, space: Space, tf: str) -> SparseVector:
        """Return u: the whole profile as an L2-normalised TF-IDF vector of that space."""
        if (space, tf) not in self._unit_vectors:
            model, options, idf = self.model, self.model.settings.vectors, self.model.get_idf(space)
            counts = SparseVector.from_positive(self.set_counts, self.profile.tag_ids).truncate(len(idf))
            tag_ids, values = counts.select(idf[counts.tag_ids] > 0)
            mean_length = model.manifest.spaces[space].mean_length
            saturation = bm25_saturation(values.sum(), mean_length, options.k1, options.b)
            weights = term_frequency(values, tf, model.manifest.alpha, saturation) * idf[tag_ids]
            self._unit_vectors[space, tf] = SparseVector(tag_ids, weights).normalize_l2()
        return self._unit_vectors[space, tf]

    def filter_photos(self, is_kept: np.ndarray) -> UserHistory:
        """Return the history with only these photos and their sets. Local tag indices stay as they are."""
        photos = self.profile.photos.take(is_kept.nonzero()[0])
        return UserHistory(
            self.model, _select_sets(replace(self.profile, photos=photos), np.unique(photos.set_indices))
        )

    def append_photos(self, photos: Sequence[HistoryPhoto], posted_at: float) -> UserHistory:
        """Return the history with newer private photos, which replace stored ones with the same id.

        In `first_used` and `last_used`, they are a minute apart and a day after the rest. So are
        those without a time of their own, unless the query has `posted_at`: then they just precede it.
        """
        photos = list({photo.context.photo_id or index: photo for index, photo in enumerate(photos)}.values())
        old, local_indices = self._add_tags(
            {tag: text for photo in photos for tag, text in photo.spellings.items()}
        )
        tag_sets = [tuple(sorted(local_indices[tag] for tag in photo.spellings)) for photo in photos]
        # A set that the user already has is the same set, used again.
        index_sums = np.diff(compute_indptr(old.local_tag_indices)[old.indptr])
        rows = np.flatnonzero(np.isin(index_sums, list(map(sum, tag_sets)))).tolist()
        set_indices = {
            tuple(old.local_tag_indices[old.indptr[row] : old.indptr[row + 1]].tolist()): row for row in rows
        }
        new_sets = [tag_set for tag_set in dict.fromkeys(tag_sets) if tag_set and tag_set not in set_indices]
        set_indices |= zip(new_sets, range(len(old.public), len(old.public) + len(new_sets)), strict=True)

        added = encode_contexts([photo.context for photo in photos])[0]
        replaced_rows = np.array([self.find_photo(photo.context.photo_id) for photo in photos])
        added = added._replace(
            set_indices=np.array([set_indices.get(tag_set, -1) for tag_set in tag_sets], np.int32)
        )
        # A replacement takes its photo's position, and its times unless it has its own.
        stored_count, is_tagged = len(old.photos.public), added.set_indices >= 0
        for own, stored in ((added.posted_at, old.photos.posted_at), (added.taken_at, old.photos.taken_at)):
            is_inherited = (replaced_rows >= 0) & np.isnan(own)
            own[is_inherited] = stored[replaced_rows[is_inherited]]
        positions = np.append(
            np.arange(stored_count), np.where(replaced_rows < 0, stored_count, replaced_rows)[is_tagged]
        )
        visible_rows = positions.argsort(kind="stable")
        visible_rows = visible_rows[~np.isin(visible_rows, replaced_rows)]
        added = added.take(is_tagged.nonzero()[0])
        last_used = np.append(old.last_used, np.zeros(len(new_sets)))
        start_time = max(old.last_used.max(initial=0), 0) + _SECONDS_PER_DAY
        last_used[added.set_indices] = start_time + _SECONDS_PER_MINUTE * np.arange(len(added.public))
        if not (math.isnan(posted_at) and old.last_used.max(initial=-np.inf) == -np.inf):
            end_time = (
                start_time + _SECONDS_PER_MINUTE * len(added.public) if math.isnan(posted_at) else posted_at
            )
            times = end_time - _SECONDS_PER_MINUTE * np.arange(len(added.public), 0, -1)
            added = added._replace(posted_at=np.where(added.times > -np.inf, added.posted_at, times))
        profile = replace(
            old,
            indptr=compute_indptr(np.append(np.diff(old.indptr), np.array(list(map(len, new_sets)), int))),
            local_tag_indices=np.append(
                old.local_tag_indices,
                np.array([index for tag_set in new_sets for index in tag_set], np.int32),
            ),
            public=np.append(old.public, np.zeros(len(new_sets), bool)),
            first_used=np.append(old.first_used, last_used[len(old.public) :]),
            last_used=last_used,
            photos=Photos.concatenate([old.photos, added]),
        )
        return UserHistory(self.model, _select_sets(profile, np.arange(len(last_used))), visible_rows)

    @cached_property
    def _burst_starts(self) -> np.ndarray:
        return self.profile.photos.find_burst_starts()

    @cached_property
    def _spelling_index(self) -> SpellingIndex:
        return SpellingIndex(self.get_tags(self.profile.tag_ids), list(self.profile.spellings))

    def _add_tags(self, spellings: dict[str, str]) -> tuple[Profile, dict[str, int]]:
        """Return the profile with these tags too, and their local indices. A known tag keeps its spelling."""
        old, model = self.profile, self.model
        old_unshared = self.unshared_tags
        added = sorted(
            tag
            for tag in spellings
            if find_sorted(model.vocabulary.tag_list, tag) is None and find_sorted(old_unshared, tag) is None
        )
        insertions = np.array([model.tag_count + bisect_left(old_unshared, tag) for tag in added], int)
        old_ids = old.tag_ids + insertions.searchsorted(old.tag_ids, "right")
        extended = replace(old, unshared_tags=sorted(old_unshared + added))
        new_ids = UserHistory(model, extended).find_tag_ids(spellings)
        tag_ids = np.union1d(old_ids, new_ids).astype(np.int32)
        old_indices, new_indices = (
            tag_ids.searchsorted(old_ids).astype(np.int32),
            tag_ids.searchsorted(new_ids),
        )
        texts = np.empty(len(tag_ids), object)
        texts[new_indices], texts[old_indices] = list(spellings.values()), list(old.spellings)
        profile = replace(
            extended,
            tag_ids=tag_ids,
            spellings=texts.tolist(),
            local_tag_indices=old_indices[old.local_tag_indices],
        )
        return profile, dict(zip(spellings, new_indices.tolist(), strict=True))


def encode_contexts(contexts: Sequence[PhotoContext]) -> tuple[Photos, Words]:
    titles, descriptions, *numbers, photo_ids = zip(*contexts, strict=True)
    words = split_words(titles, descriptions)
    return Photos.from_context(hash_photo_ids(photo_ids), np.array(numbers), words.indptr, words.words), words


def _index_vocabulary(model: Model) -> SpellingIndex:
    return SpellingIndex(model.vocabulary.tag_list, list(model.vocabulary.labels))


def _select_sets(profile: Profile, set_indices: np.ndarray) -> Profile:
    """Return the profile with only these sets, in order of last use. They include every photo's set."""
    rows = set_indices[profile.last_used[set_indices].argsort(kind="stable")]
    indptr, local_tag_indices = take_rows(profile.indptr, profile.local_tag_indices, rows)
    new_indices = np.zeros(len(profile.public), np.int32)
    new_indices[rows] = np.arange(len(rows))
    return replace(
        profile,
        indptr=indptr,
        local_tag_indices=local_tag_indices,
        public=profile.public[rows],
        first_used=profile.first_used[rows],
        last_used=profile.last_used[rows],
        photos=profile.photos._replace(set_indices=new_indices[profile.photos.set_indices]),
    )
