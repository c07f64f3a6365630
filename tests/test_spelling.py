import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagspark.cleaning import clean_tag
from tagspark.scoring.spelling import SpellingIndex, fold_accents

LABELS = [
    *("São Paulo", "New York City", "York", "London", "St John's Wood", "Côte d'Azur", "Baden-Baden"),
    *("ΚΟΣΜΟΣ", "Άγιος Νικόλαος", "น้ำตก", "café", "cafe", "cafés", "dog", "beaches", "city", "leaf"),
    *("woman", "new", "house", "plane", "mountain", "fountain", "architecture", "2014", "nikond90"),
    *("desert", "dessert", "東京都美術館"),
]


def look_up(method, text, cleaning="flickr"):
    index = SpellingIndex([clean_tag(label, cleaning) for label in LABELS], LABELS)
    indices = getattr(index, method)(clean_tag(text, cleaning))
    assert indices.dtype == np.int32
    return [LABELS[index] for index in indices]


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("sãopaulo", "saopaulo"),
        ("łódź", "lodz"),
        ("tromsø", "tromso"),
        ("straße", "strasse"),
        ("đànẵng", "danang"),
        ("ǿ", "o"),
        ("αθήνας", "αθηνασ"),
        ("ёлка", "елка"),
        ("за\u0301мок", "замок"),
    ],
)
def test_accents_are_folded(tag, expected):
    assert fold_accents(tag) == expected


@pytest.mark.parametrize("tag", ["ข้าว", "कुल", "がっこう", "パン", "서울", "мой", "київ", "a≠b"])
def test_marks_that_distinguish_letters_are_kept(tag):
    assert fold_accents(tag) == tag


@pytest.mark.parametrize("cleaning", ["flickr", "plain"])
@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("sao", ["São Paulo"]),
        ("york", ["New York City", "York"]),
        ("York C", ["New York City"]),
        ("ork", []),
        ("s", ["São Paulo", "St John's Wood"]),
        ("wood", ["St John's Wood"]),
        ("azur", ["Côte d'Azur"]),
        ("bad", ["Baden-Baden"]),
        ("café", ["café", "cafe", "cafés"]),
        ("ΚΟΣ", ["ΚΟΣΜΟΣ"]),
        ("νικο", ["Άγιος Νικόλαος"]),
        ("ตก", []),
        ("", LABELS),
    ],
)
def test_completion_matches_the_start_of_any_word(prefix, expected, cleaning):
    assert look_up("complete", prefix, cleaning) == expected


def test_an_empty_label_stands_for_the_tag():
    assert SpellingIndex(["dog", "new york"], ["", ""]).complete("yo").tolist() == [1]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aáB -", max_size=7), unique_by=clean_tag), st.text("abá", max_size=3))
def test_completion_agrees_with_a_linear_scan(labels, prefix):
    def is_match(label):
        words = label.lower().replace("á", "a").replace("-", " ").split(" ")
        return any("".join(words[start:]).startswith(prefix.replace("á", "a")) for start in range(len(words)))

    actual = SpellingIndex(list(map(clean_tag, labels)), labels).complete(prefix)
    assert actual.tolist() == [index for index, label in enumerate(labels) if is_match(label)]


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        *((typo, ["London"]) for typo in ("lodn", "lndo", "loond", "lomd", "londno")),
        ("yrok", ["New York City", "York"]),
        *((text, []) for text in ("lod", "lxxd", "2015", "zzzz")),
    ],
)
def test_completion_with_typos_allows_one_edit(prefix, expected):
    assert look_up("complete_with_typos", prefix) == expected


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("saopaulo", ["São Paulo"]),
        ("cafè", ["café", "cafe"]),
        ("dogs", ["dog"]),
        ("beach", ["beaches"]),
        ("cities", ["city"]),
        ("leaves", ["leaf"]),
        ("women", ["woman"]),
        ("lodnon", ["London"]),
        ("londn", ["London"]),
        ("londonn", ["London"]),
        ("mountin", ["mountain"]),
        ("architacture", ["architecture"]),
    ],
)
def test_an_unknown_tag_maps_to_its_known_forms(tag, expected):
    assert look_up("find_known_forms", tag) == expected


@pytest.mark.parametrize(
    "tag",
    [
        "news",
        "dgo",
        "horse",
        "planet",
        "pliane",
        "bountain",
        "desesrt",
        "nikond80",
        "nikond",
        "2014s",
        "京都都美術館",
        "",
    ],
)
def test_a_different_or_ambiguous_word_has_no_known_form(tag):
    assert look_up("find_known_forms", tag) == []


def test_accent_groups_name_the_first_equal_tag():
    groups = SpellingIndex(["café", "dog", "cafe", "cafè"], [""] * 4).accent_groups
    assert (groups.tolist(), groups.dtype) == ([0, 1, 0, 0], np.int32)


def test_an_empty_index_finds_nothing():
    index = SpellingIndex([], [])
    for method in (index.complete, index.complete_with_typos, index.find_known_forms):
        assert method("london").tolist() == []


def test_importing_loads_no_slow_library():
    code = (
        "import sys, tagspark.scoring.spelling, tagspark.storage.denylist;"
        "print({'pandas', 'pyarrow.compute', 'pyspark', 'rapidfuzz'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
