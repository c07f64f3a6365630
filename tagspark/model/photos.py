"""Photos as parallel arrays, and the keys under which other users' photos are looked up."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from tagspark.csr import compute_indptr, take_rows
from tagspark.jit import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int16Array,
    Int32Array,
    Int64Array,
    kernel,
    scalar_helper,
)
from tagspark.model.words import HASH_MASK, IN_DESCRIPTION, MAX_WORDS, UNSPACED, join_hashes

MAX_KEYS = MAX_WORDS + 9
NO_MONTH = -1
# The years 1000 to 2699. NaN sorts last.
_MONTH_STARTS = (
    np.arange("1000-01", "2700-02", dtype="datetime64[M]").astype("datetime64[s]").astype(np.float64)
)
_MONTH_NUMBERS = np.array([NO_MONTH, *range(12 * 1000, 12 * 2700), NO_MONTH], np.int16)
_CELL_DEGREES = (0.0008, 0.004, 0.03, 0.5)


class KeyKind(IntEnum):
    TITLE = 0
    DESCRIPTION = 1
    SPOT = 2
    """A map cell about 90 m high. The next three are about 400 m, 3 km and 50 km high."""
    BLOCK = 3
    DISTRICT = 4
    REGION = 5
    MONTH_OF_YEAR = 6


class Photos(NamedTuple):
    """Times are epoch seconds. An unknown time or coordinate is NaN."""

    set_indices: Int32Array
    """Into the owner's `Profile`."""
    id_hashes: Int64Array
    """0 where the id is unknown."""
    public: BoolArray
    is_counted: BoolArray
    """Whether the photo is in the model's `ContextTable`."""
    taken_at: Float64Array
    posted_at: Float64Array
    months: Int16Array
    """`12 * year + month - 1`, of `taken_at` or else `posted_at`; or `NO_MONTH`."""
    latitudes: Float32Array
    longitudes: Float32Array
    word_indptr: Int32Array
    words: Int64Array

    @classmethod
    def from_context(
        cls, id_hashes: np.ndarray, numbers: np.ndarray, word_indptr: np.ndarray, words: np.ndarray
    ) -> Photos:
        """Return private photos of set 0. `numbers` is (4, photo_count): the times and the location."""
        taken_at, posted_at, latitudes, longitudes = numbers
        seconds = np.where(np.isnan(taken_at), posted_at, taken_at)
        months = _MONTH_NUMBERS[_MONTH_STARTS.searchsorted(seconds, "right")]
        set_indices, is_false = np.zeros(len(id_hashes), np.int32), np.zeros(len(id_hashes), bool)
        location = latitudes.astype(np.float32), longitudes.astype(np.float32)
        context = taken_at, posted_at, months, *location, word_indptr, words
        return cls(set_indices, id_hashes, is_false, is_false, *context)

    @classmethod
    def concatenate(cls, parts: Sequence[Photos]) -> Photos:
        word_indptr = compute_indptr(np.concatenate([np.diff(part.word_indptr) for part in parts]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))._replace(word_indptr=word_indptr)

    @property
    def times(self) -> np.ndarray:
        """What orders a user's photos: `posted_at`, else `taken_at`, else -inf."""
        return np.fmax(np.where(np.isnan(self.posted_at), self.taken_at, self.posted_at), -np.inf)

    def find_burst_starts(self) -> np.ndarray:
        """Return, for each photo, the index of the first photo of its burst.

        A burst is a run of photos that differ only in their times, and those only within a clock hour.
        """
        word_sums = np.diff(np.cumulative_sum(self.words, include_initial=True)[self.word_indptr])
        hours = np.floor(np.array([self.taken_at, self.posted_at]) / 3600)
        is_start = np.arange(len(self.public)) == 0
        for column in (self.set_indices, self.public, word_sums, self.latitudes, self.longitudes, *hours):
            is_start[1:] |= (column[1:] != column[:-1]) & ~(np.isnan(column[1:]) & np.isnan(column[:-1]))
        return np.maximum.accumulate(np.arange(len(is_start)) * is_start)

    def take(self, rows: np.ndarray) -> Photos:
        return Photos(*(column[rows] for column in self[:-2]), *take_rows(self.word_indptr, self.words, rows))  # type: ignore[call-arg]

    def slice(self, start: int, stop: int) -> Photos:
        indptr = self.word_indptr[start : stop + 1]
        words = self.words[indptr[0] : indptr[-1]]
        return Photos(*(column[start:stop] for column in self[:-2]), indptr - indptr[0], words)  # type: ignore[call-arg]


def hash_photo_ids(photo_ids: Iterable[str | None]) -> np.ndarray:
    hashes = [xxh3_64_intdigest(text.encode(errors="replace")) if text else 0 for text in photo_ids]
    return np.array(hashes, np.uint64).view(np.int64)


@scalar_helper
def get_term(words: np.ndarray, index: int, stop: int) -> int:
    """Return the hash of a word or, in a script without spaces, of a character and the next one."""
    if words[index] & UNSPACED and index + 1 < stop and words[index + 1] & UNSPACED:
        return join_hashes(words[index] & HASH_MASK, words[index + 1])
    return words[index] & HASH_MASK


@scalar_helper
def list_keys(photos: Photos, photo: int, keys: np.ndarray, kinds: np.ndarray) -> int:
    """Write a photo's distinct keys, terms first, and their `KeyKind`s. Return their number."""
    count, stop = 0, photos.word_indptr[photo + 1]
    for index in range(photos.word_indptr[photo], stop):
        keys[count], earlier = get_term(photos.words, index, stop), 0
        kinds[count] = KeyKind.DESCRIPTION if photos.words[index] & IN_DESCRIPTION else KeyKind.TITLE
        while keys[earlier] != keys[count]:
            earlier += 1
        count += earlier == count
    if not math.isnan(photos.latitudes[photo] + photos.longitudes[photo]):
        # Each size has two grids, offset by half a cell, so that two near photos rarely differ in both.
        for grid in range(2 * len(_CELL_DEGREES)):
            kind, size, offset = KeyKind.SPOT.value + grid // 2, _CELL_DEGREES[grid // 2], grid % 2 / 2
            row = int((np.float64(photos.latitudes[photo]) + 90) / size + offset)
            cell = (
                row << 20
                | int((np.float64(photos.longitudes[photo]) + 180) / size / 1.5 + offset) << 1
                | grid % 2
            )
            keys[count], kinds[count], count = kind << 48 | cell, kind, count + 1
    if photos.months[photo] != NO_MONTH:
        kind = KeyKind.MONTH_OF_YEAR.value
        keys[count], kinds[count], count = kind << 48 | int(photos.months[photo]) % 12, kind, count + 1
    return count


@kernel
def list_counted_keys(photos: Photos) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of all counted photos, and for each key its photo's set index."""
    count = 0
    for photo in range(len(photos.is_counted)):
        count += photos.is_counted[photo] * (
            MAX_KEYS - MAX_WORDS + photos.word_indptr[photo + 1] - photos.word_indptr[photo]
        )
    keys, set_indices, kinds = (
        np.empty(count, np.int64),
        np.empty(count, np.int32),
        np.empty(MAX_KEYS, np.int64),
    )
    count = 0
    for photo in range(len(photos.is_counted)):
        if photos.is_counted[photo]:
            key_count = list_keys(photos, photo, keys[count:], kinds)
            set_indices[count : count + key_count] = photos.set_indices[photo]
            count += key_count
    return keys[:count], set_indices[:count]
