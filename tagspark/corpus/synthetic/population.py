"""The global state of a synthetic corpus: its vocabulary, subtopics, groups and user activity.

The latent space is a circle of circumference 1. Subtopics partition it in order of topic, each with an arc
proportional to its popularity, and so do groups. An interest is a position, so nearby interests share tags.
"""

import itertools
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from tagspark.corpus.synthetic.sampling import Floats, Integers, compute_indptr
from tagspark.corpus.synthetic.shape import Shape
from tagspark.corpus.synthetic.vocabulary import Vocabulary
from tagspark.errors import InputError

SAMPLES_PER_DISTINCT_SET = 1.025  # compensates for tag sets that a user samples twice
_SETS_PER_BLOCK = 25_000
_MAX_SCALE = 100


class Population:
    def __init__(self, shape: Shape, scale: float, seed: int) -> None:
        if not 0 < scale <= _MAX_SCALE:
            raise InputError(f"the scale must be above 0 and at most {_MAX_SCALE}, not {scale}")
        self.shape, self.seed = shape, seed
        rng = np.random.default_rng(seed)
        self.set_counts, self.is_non_sharing = _sample_activity(
            shape, max(2, round(shape.users * scale)), rng
        )
        self.vocabulary = Vocabulary(scale, shape.own_tags)
        widths = rng.lognormal(0, 1, round(shape.groups * scale))
        self.group_edges = np.cumsum(widths) / widths.sum()

    @cached_property
    def blocks(self) -> list[range]:
        """Ranges of users with about equal tag set counts. Each block has its own random seed."""
        _, block_starts = np.unique(
            compute_indptr(self.set_counts)[:-1] // _SETS_PER_BLOCK, return_index=True
        )
        return [range(*bounds) for bounds in itertools.pairwise([*block_starts, len(self.set_counts)])]

    def find_groups(self, positions: Floats) -> Integers:
        return np.searchsorted(self.group_edges[:-1], positions % 1)


def _sample_activity(
    shape: Shape, user_count: int, rng: np.random.Generator
) -> tuple[Integers, NDArray[np.bool_]]:
    """Return each user's tag set count, and whether they share no tag, which low activity makes likelier."""
    # Quantiles rather than samples, so that a small corpus has the same mean and tail as a large one.
    normal = rng.permutation(ndtri((np.arange(user_count) + 0.5) / user_count))
    weights = np.exp(shape.activity_spread * normal)
    set_counts = np.maximum(
        1, np.rint(weights / weights.mean() * shape.sets_per_user * SAMPLES_PER_DISTINCT_SET)
    ).astype(np.int64)
    is_non_sharing = np.zeros(user_count, dtype=bool)
    is_non_sharing[
        np.argsort(normal + rng.normal(0, 0.7, user_count))[: int(shape.unshared_users * user_count)]
    ] = True
    if shape.giant_user:
        set_counts[0] = max(1, shape.giant_user * shape.sets_per_user // shape.photos_per_user)
        is_non_sharing[0] = False
    return set_counts, is_non_sharing
