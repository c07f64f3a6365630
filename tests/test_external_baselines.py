"""The accuracy benchmark's baselines and its table. The corpus is synthetic."""

import os

import pandas as pd
import pytest

from benchmarks.accuracy import format_tables
from benchmarks.external_baselines import TunedScorer
from tagspark.config import Settings

TOPICS = {topic: [f"{topic}{index}" for index in range(6)] for topic in ("beach", "city", "forest")}
PHOTOS = pd.DataFrame(
    [
        (f"u{user}", [tag for tag in tags if tag != omitted_tag], f"A day in the {topic}", None)
        for user in range(8)
        for topic, tags in TOPICS.items()
        for omitted_tag in tags
    ],
    columns=["user_id", "tags", "title", "description"],
)


def get_top_tags(name, queries):
    scorer = TunedScorer(name, Settings())
    validation = [{"user_id": "u1", "tags": tags[:1], "hidden": tags[1:]} for tags in TOPICS.values()]
    scorer.tune(PHOTOS, PHOTOS, validation)
    return [set(sorted(scores, key=scores.get)[-4:]) for scores in scorer.score(queries)]


@pytest.mark.parametrize("name", ["implicit-knn", "implicit-als"])  # MLlib's fits take too long for the suite
def test_implicit_baselines_recover_a_synthetic_topic(name):
    if os.environ.get("CI") != "true":
        pytest.importorskip("implicit")
    known, new = get_top_tags(
        name,
        [{"user_id": "u0", "tags": ["beach0", "beach1"]}, {"user_id": None, "tags": ["city0", "unknown"]}],
    )
    assert known == set(TOPICS["beach"][2:])
    assert len(new & set(TOPICS["city"][1:])) == 4


def test_the_text_baseline_reads_the_title_and_the_history():
    history = [{"tags": ["rex"], "title": "Rex"}]
    by_title, by_history = get_top_tags(
        "text-knn",
        [
            {"user_id": "u0", "tags": [], "title": "Forest"},
            {"user_id": "new", "tags": [], "history": history},
        ],
    )
    assert len(by_title & set(TOPICS["forest"])) == 4
    assert by_history == {"rex"}


def test_the_table_marks_a_baseline_that_wins():
    values = {"text-knn": 0.8, "ranked": 0.6, "profile+similar-users": 0.5}
    column = {"queries": 1000, "P@5": values, "P@1": values, "conditions": {"0 tags": (0.5, 0.021)}}
    lines = [" ".join(line.split()) for line in format_tables({"flickr, replay": column}).splitlines()]
    assert lines[2:8] == [
        "| queries | 1,000 |",
        "| `ranked` | .600 |",
        "| `profile+similar-users` | .500 |",
        "| `text-knn` | **.800** |",
        "| `ranked` ÷ best blend | 1.200 |",
        "| `ranked` ÷ best other system | 0.750 |",
    ]
    assert lines[-1] == "| 0 tags | .500 (.02) |"
