"""Titles and descriptions as words."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from tagspark.corpus.photo_blocks import _split_texts
from tagspark.model import words

FRAGMENTS = (
    "<b>",
    "<",
    ">",
    "&",
    "&#8;",
    "&a;",
    "http://",
    "a",
    "é",
    ".",
    ".jpg",
    ".CR2",
    "IMG",
    "_",
    "123",
    "4",
    " ",
    "Untitled",
)
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)


@settings(derandomize=True, max_examples=500)
@given(TEXTS)
def test_the_hint_misses_no_text_with_a_non_word(text):
    assert words._join_texts([text]) == words._NON_WORDS.sub(",", text) + "\0"


def test_repeated_texts_give_the_words_of_each_photo():
    titles, descriptions = (
        ["Tram 28", None, "Tram 28", "Tram 28", "IMG_2041"],
        ["Lisbon", "Lisbon", None, "Lisbon", None],
    )
    expected = words.split_words(titles, descriptions)
    for encode in (pa.array, lambda texts: pa.array(texts).dictionary_encode()):
        indptr, actual = _split_texts(encode(titles), encode(descriptions))
        assert (indptr.tolist(), actual.tolist()) == ([0, 3, 4, 6, 9, 9], expected.words.tolist())
