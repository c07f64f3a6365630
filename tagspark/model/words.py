"""Titles, descriptions and tags as integers that kernels can compare.

A word is an int64: a 48-bit polynomial hash of its lower-case code points, its length, and flags. The hash
of joined words follows from theirs, so `New York` in a title finds the tag `newyork`. In a script without
spaces, each character is a word. Hashes are stored in models: changing them needs a new format.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel, scalar_helper

MAX_WORDS = 60
"""Of a photo's title and description together."""
HASH_MASK = (1 << 48) - 1
IN_DESCRIPTION, CAPITALIZED, NUMBER, AFTER_PUNCTUATION, UNSPACED = (1 << bit for bit in range(56, 61))

_MAX_CHARACTERS = 500
_BASE = 0x9E3779B1
_POWERS = np.array([pow(_BASE, length, HASH_MASK + 1) for length in range(256)])
_UNCLASSIFIED, _PUNCTUATION, _SPACE, _LETTER, _DIGIT, _UNSPACED_LETTER = range(6)
_classes = np.zeros(0x110000, np.uint8)
_UNSPACED_SCRIPTS = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
)
_NON_WORDS = re.compile(
    r"<[a-z/][^>]*>|&#?\w+;|https?://[!-~]+|\.(?i:jpe?g|png|tiff?|heic|dng|nef|cr[23]|arw)\b|\b[Uu]ntitled\b"
    r"|(?<![A-Za-z])(?:(?i:c?i?mgp?|dsc[fn]?|gopr|pict|dji|pxl|image|photo|scan)[_ -]?\d{3}"
    r"|[A-Z]{1,5}_?(?!(?:19|20)\d\d\b)\d{4}|\d{8}[_-]\d{4})[\d_-]*",
    re.ASCII,
)
"""HTML, URLs, and the names that cameras give to files."""
_HINT = re.compile(r"[<&.:\d](?:(?<=[<&])|[\w/]{2})", re.ASCII)
"""Far faster, and matches each text that `_NON_WORDS` does, apart from `Untitled`."""


class Words(NamedTuple):
    """The words of some photos, as CSR arrays, and the range of each word in `text`."""

    indptr: np.ndarray
    words: np.ndarray
    text: str
    starts: np.ndarray

    def get_phrase(self, first: int, last: int) -> str:
        """Return the text from the word `first` to the word `last`, as it was written."""
        return self.text[self.starts[first] : self.starts[last] + get_length(self.words[last])]


def split_words(titles: Sequence[str | None], descriptions: Sequence[str | None]) -> Words:
    """Return each photo's first `MAX_WORDS` words, without `_NON_WORDS`."""
    if not (any(titles) or any(descriptions)):
        return Words(np.zeros(len(titles) + 1, np.int32), np.zeros(0, np.int64), "", np.zeros(0, np.int32))
    text = _join_texts([*titles, *descriptions])
    code_points = _encode_text(text.lower())
    for code_point in set(code_points[_classes[code_points] == _UNCLASSIFIED].tolist()):
        _classes[code_point] = _classify_character(chr(code_point))
    ends = (code_points == 0).nonzero()[0].copy()
    indptr, words, starts = _split_words(code_points, _encode_text(text), _classes, ends)
    return Words(indptr, words, text, starts)


def describe_tags(tags: Sequence[str]) -> np.ndarray:
    """Return (tag_count, 3) int64: each tag as a word, a Bloom filter of its trigrams, and its first four
    characters' hash."""
    ends = np.fromiter(map(len, tags), np.int64, len(tags)).cumsum()
    return _describe_tags(_encode_text("".join(tags)), ends)


@scalar_helper
def get_length(word: int) -> int:
    return word >> 48 & 255


@scalar_helper
def join_hashes(prefix_hash: int, word: int) -> int:
    """Return the hash of a prefix followed by `word`."""
    return (prefix_hash * _POWERS[get_length(word)] + word) & HASH_MASK


@scalar_helper
def hash_year(year: int) -> int:
    """Return the hash of a four-digit year as a word."""
    result = 0
    for unit in (1000, 100, 10, 1):
        result = (result * _BASE + ord("0") + year // unit % 10) & HASH_MASK
    return result


def _join_texts(texts: Iterable[str | None]) -> str:
    """Drop `_NON_WORDS`, and end each text with NUL. İ becomes I, so that lower-casing keeps the length."""
    parts = [text[:_MAX_CHARACTERS].replace("\0", " ") if text else "" for text in texts]
    joined = "\0".join(
        [_NON_WORDS.sub(",", text) if "ntitled" in text or _HINT.search(text) else text for text in parts]
    )
    return unicodedata.normalize("NFC", f"{joined}\0").replace("İ", "I")


def _encode_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def _classify_character(character: str) -> int:
    if unicodedata.category(character)[0] not in "LMN":
        return _SPACE if character in " \t\u00a0-_'’&" else _PUNCTUATION
    if character.isdigit():
        return _DIGIT
    name = unicodedata.name(character, "").removeprefix("HALFWIDTH ")
    return _UNSPACED_LETTER if name.startswith(_UNSPACED_SCRIPTS) else _LETTER


@kernel
def _split_words(
    lowered: np.ndarray, original: np.ndarray, classes: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`ends` has the index of the NUL after each title, and then after each description."""
    photo_count, count = len(ends) // 2, 0
    indptr, capacity = np.zeros(photo_count + 1, np.int32), min(len(lowered), MAX_WORDS * photo_count)
    words, starts = np.empty(capacity, np.int64), np.empty(capacity, np.int32)
    for photo in range(photo_count):
        for field in (photo, photo + photo_count):
            index, flags = ends[field - 1] + 1 if field else 0, AFTER_PUNCTUATION
            while index < ends[field] and count < indptr[photo] + MAX_WORDS:
                start, kind = index, classes[lowered[index]]
                if kind < _LETTER:
                    flags |= AFTER_PUNCTUATION if kind == _PUNCTUATION else 0
                    index += 1
                    continue
                word_hash, flags = int(lowered[index]), flags | (NUMBER if kind == _DIGIT else 0)
                index += 1
                while kind != _UNSPACED_LETTER and _LETTER <= classes[lowered[index]] <= _DIGIT:
                    word_hash = (word_hash * _BASE + int(lowered[index])) & HASH_MASK
                    flags &= ~NUMBER if classes[lowered[index]] == _LETTER else -1
                    index += 1
                flags |= UNSPACED if kind == _UNSPACED_LETTER else 0
                flags |= CAPITALIZED if original[start] != lowered[start] else 0
                flags |= IN_DESCRIPTION if field >= photo_count else 0
                words[count], starts[count] = word_hash | min(index - start, 255) << 48 | flags, start
                count, flags = count + 1, 0
        indptr[photo + 1] = count
    return indptr, words[:count].copy(), starts[:count].copy()


@kernel
def _describe_tags(code_points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    descriptors = np.zeros((len(ends), 3), np.int64)
    for tag in range(len(ends)):
        tag_hash = length = trigram = trigrams = stem = 0
        flags = NUMBER
        for index in range(ends[tag - 1] if tag else 0, ends[tag]):
            code_point = int(code_points[index])
            if code_point in (ord(" "), ord("-"), ord("_")):  # `tags.clean = "plain"` keeps these.
                continue
            tag_hash, length = (tag_hash * _BASE + code_point) & HASH_MASK, length + 1
            trigram = (trigram << 10 ^ code_point) & (1 << 30) - 1
            trigrams |= 1 << (trigram * _BASE >> 20) % 63 if length > 2 else 0
            stem = tag_hash if length <= 4 else stem
            flags = flags if ord("0") <= code_point <= ord("9") else 0
        descriptors[tag, 0] = tag_hash | min(length, 255) << 48 | flags
        descriptors[tag, 1], descriptors[tag, 2] = trigrams, stem
    return descriptors
