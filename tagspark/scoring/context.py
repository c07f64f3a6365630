"""One query, resolved against its user's profile."""

from functools import cached_property

import numpy as np

from tagspark.csr import find_in_sorted, take_rows
from tagspark.scoring.history import UserHistory, encode_contexts
from tagspark.scoring.query import Mask, Query
from tagspark.scoring.sparse import EMPTY_VECTOR, SparseVector


class QueryContext:
    """Tag ids below `model.tag_count` are shared. The higher ones mean something for this query alone.

    Attributes:
        unmasked_history: the stored profile and the query's `history`.
        history: the same, without the masked sets.
        input_tags: g, the weights of the known input tags.
        excluded_tag_ids: what no system may score: the input tags, and tags known only from masked sets
            or from forgotten users.
    """

    def __init__(self, history: UserHistory, query: Query) -> None:
        self.query, self.model = query, history.model
        self.unmasked_history = self.history = history
        self._is_masked = False
        if query.mask or query.context.photo_id or any(photo.context.photo_id for photo in query.history):
            photos, mask = history.profile.photos, query.mask or Mask()
            is_kept = (photos.times < mask.since) & (photos.public | (not mask.private))
            if (index := history.find_photo(query.context.photo_id)) >= 0:
                is_kept[index] = False
            self.history, self._is_masked = history.filter_photos(is_kept), True
        weights = sorted(
            (tag_id, weight)
            for tag, weight in query.input_tags.items()
            if (tag_id := self.history.find_tag_id(tag)) is not None
        )
        self.input_tags = SparseVector(
            np.array([tag_id for tag_id, _ in weights], np.int32), np.array([weight for _, weight in weights])
        )
        self.excluded_tag_ids = self.input_tags.tag_ids
        if self._is_masked:
            masked_tag_ids = self._find_masked_tag_ids()
            self.input_tags = self.input_tags.remove(masked_tag_ids)
            self.excluded_tag_ids = np.concatenate((self.input_tags.tag_ids, masked_tag_ids))
        if len(forgotten_tag_ids := self.model.forgotten_tag_ids):
            is_own = self.find_local_indices(forgotten_tag_ids)[0]
            self.excluded_tag_ids = np.concatenate((self.excluded_tag_ids, forgotten_tag_ids[~is_own]))

    @cached_property
    def expansion(self) -> SparseVector:
        """expand(P, g) = Pᵀ (P g)."""
        history, tag_ids = self.history, self.history.profile.tag_ids
        if not len(history.profile.local_tag_indices):
            return EMPTY_VECTOR
        set_weights = history.matrix @ self.input_tags.lookup(tag_ids)
        return SparseVector.from_positive(history.transposed @ set_weights, tag_ids)

    @cached_property
    def previous_tag_indices(self) -> np.ndarray:
        """The local indices of the tags of the user's last photo before the query's time, if it has one."""
        profile, context = self.history.profile, self.query.context._replace(title="", description="")
        row = self.unmasked_history.find_photo(context.photo_id)
        (position,), _ = self.unmasked_history.locate_queries(
            np.array([row]), encode_contexts([context])[0], bool(self.query.history)
        )
        # Hiding the query's own photo shifts only those after it.
        position -= 0 <= row < position
        return take_rows(
            profile.indptr, profile.local_tag_indices, profile.photos.set_indices[:position][-1:]
        )[1]

    def find_local_indices(self, tag_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a boolean mask of the `tag_ids` that the user has used, and their local tag indices."""
        is_own, indices = find_in_sorted(self.history.profile.tag_ids, tag_ids)
        if self._is_masked:
            # A tag that only masked sets have would reveal the ground truth.
            is_used = self.history.set_counts[indices] > 0
            is_own[is_own.nonzero()], indices = is_used, indices[is_used]
        return is_own, indices

    def filter_candidates(self, scores: SparseVector) -> SparseVector:
        """Return the scores of the tags that complete the query's prefix, and are not excluded or denied."""
        if self.query.excluded_tags:
            scores = scores.remove(self.history.find_tag_ids(self.query.excluded_tags))
        if self.model.restrictions.denylist:
            scores = scores.remove(self.history.denied_tag_ids)
        if prefix := self.query.prefix:
            scores = scores.select(find_in_sorted(self.history.complete_prefix(prefix), scores.tag_ids)[0])
        return scores

    def _find_masked_tag_ids(self) -> np.ndarray:
        """Return the ids of the tags that the model knows only because of the masked sets."""
        user_counts, profile = self.model.vocabulary.user_counts, self.unmasked_history.profile
        unused = (self.history.set_counts == 0).nonzero()[0]
        tag_ids = profile.tag_ids[unused]
        is_shared = tag_ids < len(user_counts)
        was_counted = np.isin(
            tag_ids[is_shared], profile.get_shared_sets(profile.public.nonzero()[0], len(user_counts))[1]
        )
        other_users = user_counts[tag_ids[is_shared]] - was_counted
        is_shared[is_shared] = other_users >= self.model.settings.vocabulary.min_users
        return tag_ids[~is_shared]
