"""Operations on CSR arrays: variable-length rows stored end to end, with row `i` at `indptr[i:i + 2]`."""

import itertools

import numpy as np
lazy from scipy.sparse import csr_array

_INT32_MAX = np.iinfo(np.int32).max


def compute_indptr(lengths: np.ndarray) -> np.ndarray:
    """Return the (row_count + 1,) offsets of rows of these lengths: int32 if they fit, else int64."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=indptr[1:], dtype=np.int64)
    return indptr.astype(np.int32) if indptr[-1] <= _INT32_MAX else indptr


def compute_row_indices(indptr: np.ndarray) -> np.ndarray:
    """Return the int32 row index of each entry."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` for each pair."""
    indptr = compute_indptr(lengths)
    return (starts - indptr[:-1]).repeat(lengths) + np.arange(indptr[-1], dtype=indptr.dtype)


def take_rows(indptr: np.ndarray, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indptr and the values of `rows`, an integer array, in that order."""
    starts = indptr[rows]
    lengths = indptr[rows + 1] - starts
    return compute_indptr(lengths), values[expand_ranges(starts, lengths)]


def build_binary_matrix(
    indptr: np.ndarray, indices: np.ndarray, column_count: int, dtype: type = np.float64
) -> csr_array:
    """Return the (row_count, column_count) matrix that is 1 at each entry."""
    return csr_array((np.ones(len(indices), dtype), indices, indptr), shape=(len(indptr) - 1, column_count))


def find_run_starts(keys: np.ndarray) -> np.ndarray:
    """Return the index at which each run of equal keys starts."""
    is_start = np.ones(len(keys), bool)
    is_start[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_start)


def rank_within_runs(keys: np.ndarray) -> np.ndarray:
    """Return 0, 1, 2, … within each run of equal keys."""
    starts = find_run_starts(keys)
    return np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))


def sort_unique(keys: np.ndarray) -> np.ndarray:
    """Return the distinct keys, ascending. On large integer arrays this is far faster than `np.unique`."""
    keys = np.sort(keys)
    return keys[find_run_starts(keys)]


def find_in_sorted(sorted_keys: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a boolean mask of the `keys` that are in `sorted_keys`, and the indices of those."""
    if not len(sorted_keys):
        return np.zeros(len(keys), bool), np.zeros(0, np.intp)
    indices = sorted_keys.searchsorted(keys)
    is_found = sorted_keys.take(indices, mode="clip") == keys
    return is_found, indices[is_found]


def split_by_size(sizes: np.ndarray, target_size: int) -> list[slice]:
    """Cut rows into consecutive slices whose sizes sum to less than `target_size` plus their last row's."""
    starts = find_run_starts(compute_indptr(sizes)[:-1].astype(np.int64) // target_size)
    return [slice(*bounds) for bounds in itertools.pairwise([*starts.tolist(), len(sizes)])]
