"""Tags as people type them, and the denylist, through `Suggester`."""

import pytest
from corpora import build_without_spark, make_photo

from tagspark import Suggester
from tagspark.cleaning import clean_tag
from tagspark.model.reader import Model, Restrictions


def make_spelt_photo(user_id, *spellings):
    return make_photo(user_id, list(map(clean_tag, spellings)), spellings=list(spellings), groups=["g"])


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    shared = [("São Paulo", "brazil"), ("New York", "taxi"), ("London", "bus"), ("dog", "park", "lead")]
    photos = [make_spelt_photo(user_id, *tags) for user_id in ("ana", "ben", "cy") for tags in shared]
    photos += [make_spelt_photo(user_id, "coffee", "café") for user_id in ("ana", "ben", "both")]
    photos += [make_spelt_photo(user_id, "coffee", "cafe") for user_id in ("cy", "both")]
    photos.append(make_spelt_photo("ana", "dog", "Rex the Dog", "spam1"))
    return str(build_without_spark(photos, tmp_path_factory.mktemp("typing"), ranker_queries=0))


@pytest.fixture(scope="module")
def suggester(model_directory):
    return Suggester.load(model_directory)


def list_tags(suggestions):
    return [item.tag for item in suggestions]


@pytest.mark.parametrize("system", ["ranked", "frequency"])
@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("sao", "São Paulo"), ("york", "New York"), ("lodn", "London"), ("the", "Rex the Dog")],
)
def test_a_prefix_completes_accents_later_words_and_typos(suggester, system, prefix, expected):
    assert [item.label for item in suggester.suggest("ana", [], system, prefix=prefix)] == [expected]


def test_a_comma_separates_input_tags(suggester):
    assert (
        suggester.suggest("ben", ["dog,park"], "profile")
        == suggester.suggest("ben", ["dog", "park"], "profile")
        != []
    )
    assert suggester.suggest("ben", ["10,000, dog"]).unknown_tags == ["10,000"]


@pytest.mark.parametrize(
    ("typed", "expected"), [("Sao Paulo", "brazil"), ("buses", "london"), ("Lonodn", "bus")]
)
def test_only_ranked_falls_back_to_a_known_form(suggester, typed, expected):
    suggestions = suggester.suggest(None, [typed, "Qwerty"], top=1)
    assert (list_tags(suggestions), suggestions.unknown_tags) == ([expected], ["Qwerty"])
    suggestions = suggester.suggest(None, [typed], "cooccurrence")
    assert (suggestions, suggestions.unknown_tags) == ([], [typed])


@pytest.mark.parametrize(
    ("user", "expected"), [(None, {"café"}), ("ana", {"café"}), ("both", {"cafe", "café"})]
)
def test_two_accent_variants_need_the_user_to_write_both(suggester, user, expected):
    assert {
        tag for tag in list_tags(suggester.suggest(user, ["coffee"])) if tag.startswith("caf")
    } == expected


def test_the_denylist_binds_every_system_and_the_tags_own_user(suggester, model_directory):
    restricted = Suggester(Model.open(model_directory, {}, Restrictions(denylist=("Park", "spam*"))))
    query = {"user": "ana", "tags": ["dog"], "top": 100, "title": "Spammer"}
    assert {"park", "spam1", "spammer"} < set(list_tags(suggester.suggest(**query)))
    for system in suggester.systems:
        allowed = [
            item
            for item in suggester.suggest(system=system, **query)
            if not item.tag.startswith(("park", "spam"))
        ]
        assert restricted.suggest(system=system, **query) == allowed
    assert not {"parkrally", "ｐａｒｋ"} & set(
        list_tags(restricted.suggest(title="Park Rally, ＰＡＲＫ", top=100))
    )


def test_a_reason_names_the_known_form_of_an_input_tag(suggester):
    assert suggester.suggest(None, ["Lonodn"], explain=True)[0].reason == "used with london on public photos"
