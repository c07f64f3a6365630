"""Approximate tag lookup: completion, accents, singular and plural forms, and typos."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

type Indices = NDArray[np.int32]

_MIN_TYPO_PREFIX_LENGTH = 4
_MIN_TYPO_TAG_LENGTH = 5
_MIN_LENGTH_FOR_ANY_EDIT = 8  # shorter words are often one edit apart: horse and house, coral and coal
_MAX_CHARACTER = chr(0x10FFFF)

_LETTER = "[A-Za-z\u00c0-\u02af\u0370-\u052f]"  # Latin, Greek or Cyrillic, in NFD
_MARK = "[\u0300-\u036f]"
# Matches in NFD. The marks of й, ў and ї stay, since those are letters of their own: мой is not мои.
_ACCENTS = re.compile(f"{_MARK}(?<={_LETTER}.)(?<![иу]\u0306|і\u0308){_MARK}*")
_UNDECOMPOSABLE_LETTERS = str.maketrans("øłđðħŧıς", "olddhtiσ") | str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th", "ĳ": "ij"}
)
_ALPHABETIC_TAG = re.compile(f"{_LETTER}(?:{_LETTER}|[ '-])*")
_REPEATED_LETTER = re.compile(r"(.)(?=\1)")
# A possessive suffix, whitespace or punctuation. `\W` would also split Thai words at their marks.
_WORD_SEPARATOR = re.compile(r"[\s!-/:-@\[-`{-~\u2010-\u2027\u3001\u30fb](?:(?<=['’])s\b)?")

# English (singular, plural) suffixes, each with a pattern that the stem must match.
_NUMBER_SUFFIXES = (
    ("", "s", re.compile(r"\D{2,}[^\dsiu]")),
    ("", "es", re.compile(r"\D{2,}(?:[sxzo]|[cs]h)")),
    ("y", "ies", re.compile(r"\D+[^\daeiou]")),
    ("f", "ves", re.compile(r"\D+(?:l|ea|oa|ar)")),
    ("man", "men", re.compile(r"\D{2,}")),
    ("child", "children", re.compile(r"\D*")),
)
_FALSE_PLURALS = frozenset({"news", "mars", "wales", "windows", "glasses", "shorts", "goods", "jeans"})


def fold_accents(tag: str) -> str:
    """Return the lower-case `tag` without the accents of its Latin, Greek and Cyrillic letters.

    Letters such as ø, ł and ß become o, l and ss, and a final sigma a medial one. Other scripts keep their
    marks.
    """
    if tag.isascii():
        return tag
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFD", tag))
    if unaccented.isascii():
        return unaccented
    return unicodedata.normalize("NFC", unaccented).translate(_UNDECOMPOSABLE_LETTERS)


class SpellingIndex:
    """Finds tags by clean text, ignoring accents. Each lookup returns ascending int32 indices into `tags`.

    Construction is free: each table is built by the first lookup that needs it.

    Args:
        tags: distinct clean tags, in any order.
        labels: parallel to `tags`. An empty label stands for the tag.
    """

    def __init__(self, tags: Sequence[str], labels: Sequence[str]) -> None:
        self._tags, self._labels = tags, labels

    @cached_property
    def accent_groups(self) -> Indices:
        """For each tag, the index of the first tag that equals it but for accents."""
        return np.fromiter(map(self._group_by_folded_tag.get, self._folded_tags), np.int32)

    def complete(self, prefix: str) -> Indices:
        """Return the tags that start with `prefix`, or whose label does from a later word on."""
        _, tag_indices = self._find_completions(fold_accents(prefix))
        return _sort_distinct(tag_indices)

    def complete_with_typos(self, prefix: str) -> Indices:
        """Return the completions of every text within one edit of `prefix` that has its first character.

        An edit is an insertion, a deletion, a substitution or a transposition. A `prefix` with a digit, or
        with fewer than 4 characters, has no completions.
        """
        folded = fold_accents(prefix)
        if len(prefix) < _MIN_TYPO_PREFIX_LENGTH or any(map(str.isdigit, prefix)):
            return np.zeros(0, np.int32)
        key_prefixes, _ = self._find_completions(folded[0])
        matches = [np.zeros(0, np.int32)]
        for length in (len(folded) + 1, len(folded), len(folded) - 1):
            key_prefixes = list({key[:length] for key in key_prefixes})
            matches += [
                self._find_completions(each)[1] for each in _find_within_one_edit(folded, key_prefixes)
            ]
        return _sort_distinct(np.concatenate(matches))

    def find_known_forms(self, tag: str) -> Indices:
        """Return the tags that the unknown `tag` probably means, or none.

        They are those of the first kind that has any: `tag` with other accents, its English singular or
        plural, and the only tag of which it may be a typo.
        """
        folded = fold_accents(tag)
        groups = (
            self._find_groups([folded])
            or self._find_groups(_generate_number_forms(folded))
            or self._find_nearest_group(folded)
        )
        return np.flatnonzero(np.isin(self.accent_groups, groups, kind="sort")).astype(np.int32)

    @cached_property
    def _folded_tags(self) -> list[str]:
        return list(map(fold_accents, self._tags))

    @cached_property
    def _group_by_folded_tag(self) -> dict[str, int]:
        # In reverse, so that the lowest index of equal keys is assigned last.
        return dict(zip(reversed(self._folded_tags), reversed(range(len(self._tags))), strict=True))

    @cached_property
    def _folded_tags_by_initial(self) -> dict[str, list[str]]:
        tags_by_initial = defaultdict(list)
        for tag in self._folded_tags:
            tags_by_initial[tag[:1]].append(tag)
        return tags_by_initial

    @cached_property
    def _completion_table(self) -> tuple[list[str], Indices]:
        """The sorted keys (each folded tag, and its suffix from each later word), and their tag indices."""
        keys, tag_indices = self._folded_tags.copy(), list(range(len(self._tags)))
        for index, (tag, label) in enumerate(zip(self._folded_tags, self._labels, strict=True)):
            if (label or tag).isalnum():
                continue
            end = 0
            for word in _WORD_SEPARATOR.split(fold_accents(label.lower()) or tag):
                # `tag` has the separators under `plain` cleaning only, so search for the word.
                if word and (start := tag.find(word, end)) >= 0:
                    end = start + len(word)
                    if start:
                        keys.append(tag[start:])
                        tag_indices.append(index)
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return [keys[index] for index in order], np.array(tag_indices, np.int32)[order]

    def _find_completions(self, folded_prefix: str) -> tuple[list[str], Indices]:
        keys, tag_indices = self._completion_table
        rows = slice(bisect_left(keys, folded_prefix), bisect_left(keys, folded_prefix + _MAX_CHARACTER))
        return keys[rows], tag_indices[rows]

    def _find_groups(self, folded_tags: Iterable[str]) -> list[int]:
        return [self._group_by_folded_tag[tag] for tag in folded_tags if tag in self._group_by_folded_tag]

    def _find_nearest_group(self, folded: str) -> list[int]:
        """Return the only accent group with the initial of `folded` within one edit, if a typo is likely."""
        if len(folded) < _MIN_TYPO_TAG_LENGTH or not _ALPHABETIC_TAG.fullmatch(folded):
            return []
        nearest = _find_within_one_edit(folded, self._folded_tags_by_initial.get(folded[0], []))
        is_typo = len(nearest) == 1 and _is_likely_typo(folded, *nearest)
        return self._find_groups(nearest) if is_typo else []


def _generate_number_forms(tag: str) -> Iterator[str]:
    """Yield the possible English plurals and singulars of `tag`."""
    for singular, plural, stem_pattern in _NUMBER_SUFFIXES:
        for suffix, replacement in ((singular, plural), (plural, singular)):
            stem = tag.removesuffix(suffix)
            if tag.endswith(suffix) and stem_pattern.fullmatch(stem) and stem + plural not in _FALSE_PLURALS:
                yield stem + replacement


def _is_likely_typo(typed: str, known: str) -> bool:
    """Return whether two tags that are one edit apart are more likely one word than two."""
    if not _ALPHABETIC_TAG.fullmatch(known):
        return False
    if len(typed) >= _MIN_LENGTH_FOR_ANY_EDIT or sorted(typed) == sorted(known):
        return True
    # In a short tag, accept besides a transposition only a doubled letter or an omitted inner vowel.
    return _REPEATED_LETTER.sub("", typed) == _REPEATED_LETTER.sub("", known) or any(
        letter in "aeiou" and known[:index] + known[index + 1 :] == typed
        for index, letter in enumerate(known[:-1])
    )


def _find_within_one_edit(text: str, choices: list[str]) -> set[str]:
    matches = process.extract(text, choices, scorer=OSA.distance, score_cutoff=1, limit=None)
    return {choice for choice, _, _ in matches}


def _sort_distinct(indices: Indices) -> Indices:
    indices = np.sort(indices)
    return indices[np.diff(indices, prepend=-1) != 0]
