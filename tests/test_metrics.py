import json

import ir_measures
import msgspec
import numpy as np
import pandas as pd
import pytest
from ir_measures import AP, RR, P, R, Success, nDCG
from scipy import stats

from tagspark.evaluation import trec
from tagspark.evaluation.conditions import summarize_condition
from tagspark.evaluation.effort import count_accepted_tags, simulate_effort
from tagspark.evaluation.results import EvaluationResult
from tagspark.evaluation.significance import apply_holm_correction, compare_systems, compute_paired_p_value
from tagspark.evaluation.system_selection import select_system
from tagspark.evaluation.tables import EvaluationTables, read_parquet
from tagspark.storage.workspace import Workspace
from tests.evaluation_fixtures import (
    SHARED_TAGS,
    build_random_tables,
    build_result,
    build_tables,
    score_tables,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_ir_measures_on_trec_files(seed):
    tables = build_random_tables(seed)
    labels = tables.queries[["query_id", "hidden"]].explode("hidden").assign(relevance=1)
    qrels = list(ir_measures.read_trec_qrels(trec.encode_qrels(labels.itertuples(index=False)).decode()))
    measures = {"precision": P, "recall": R, "ndcg": nDCG, "map": AP, "success": Success}
    for name, system in build_result(tables).systems.items():
        run = list(ir_measures.read_trec_run(trec.encode_run(name, tables.get_run(name)).decode()))
        actual = {
            measure @ k: getattr(system, metric)[k - 1]
            for metric, measure in measures.items()
            for k in (1, 5, 10, 20)
        }
        actual[RR] = system.mrr[-1]
        assert actual == pytest.approx(ir_measures.calc_aggregate(list(actual), qrels, run))


def test_metrics_of_a_worked_example():
    ground_truth, runs = [["tag1", "tag2", "tag3"], ["tag4"]], {"profile": [["own", "tag1", "tag3"], []]}
    system = build_result(build_tables(ground_truth, runs, bucket=[0, 3], novel=[["tag3"], []])).systems[
        "profile"
    ]

    assert system.answered_count == 1
    assert system.precision[:4] == pytest.approx([0, 1 / 4, 1 / 3, 1 / 4])
    assert system.f1[4] == pytest.approx(stats.hmean([2 / 5, 2 / 3]) / 2)
    assert system.new_precision[1:3] == pytest.approx([0, 1 / 6])
    assert system.new_recall[1:3] == [0, 1]  # only one query has a novel tag
    assert system.coverage[:3] == [0, 1 / 40, 2 / 40]  # "own" is not in the shared vocabulary
    buckets = [(summary.bucket, summary.query_count, summary.recall[2]) for summary in system.buckets]
    assert buckets == [(0, 1, pytest.approx(2 / 3)), (3, 1, 0)]


def test_one_query_without_a_suggestion_gives_valid_json():
    result = build_result(build_tables([["a"]], {"popular": [["b"]]}, novel=[[]]), ["frequency", "popular"])
    document = json.loads(json.dumps(msgspec.to_builtins(result), allow_nan=False))
    assert document["baseline"] == "frequency"
    assert document["systems"]["frequency"]["interval"]["P@5"] is None
    assert document["systems"]["popular"]["new_recall"] is None
    assert document["verdict"]["headline"].startswith("No system")


def test_intervals_and_tests_are_those_of_the_per_query_values():
    scores, per_query = score_tables(build_random_tables(4))
    values = per_query.pivot(index="query_id", columns="system", values="P@5")
    system, expected = scores.systems["ranked"], stats.ttest_rel(values["ranked"], values["profile"])
    comparison = system.versus_baseline["P@5"]

    assert system.interval["P@5"] == pytest.approx(
        stats.ttest_1samp(values["ranked"], 0).confidence_interval()
    )
    assert comparison.p == pytest.approx(expected.pvalue)
    assert comparison.difference + comparison.margin == pytest.approx(expected.confidence_interval().high)


def test_copies_of_a_users_query_add_no_confidence():
    rng = np.random.default_rng(0)
    runs = {name: [SHARED_TAGS[: rng.integers(6)] for _ in range(20)] for name in ("profile", "ranked")}
    single, repeated = (
        build_result(
            build_tables(
                [SHARED_TAGS] * 20 * copy_count,
                {name: run * copy_count for name, run in runs.items()},
                user_id=[f"user{index}" for index in range(20)] * copy_count,
            )
        ).systems["ranked"]
        for copy_count in (1, 5)
    )
    assert repeated.standard_error["precision"] == pytest.approx(single.standard_error["precision"])
    assert repeated.versus_baseline["P@5"].p == pytest.approx(single.versus_baseline["P@5"].p)


def test_holm_correction_of_a_worked_example():
    assert apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.9])) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_holm_correction_bounds_the_family_wise_error_rate():
    rng = np.random.default_rng(0)
    trials = [compare_systems({str(name): rng.random(30) for name in range(12)}, "0") for _ in range(100)]
    assert np.mean([any(test.p < 0.05 for test in trial.values()) for trial in trials]) > 0.2
    assert np.mean([any(test.is_significant for test in trial.values()) for trial in trials]) < 0.1


def test_a_constant_difference_on_two_queries_is_not_significant():
    assert compute_paired_p_value(np.array([0.4, 0.6]) - np.array([0.2, 0.4])) == 0.5
    assert compute_paired_p_value(np.zeros(9)) == 1


def test_only_a_significant_gain_replaces_the_default_system():
    rng = np.random.default_rng(1)
    base, noise = rng.uniform(0.3, 0.6, 200), rng.normal(0, 0.1, 200)
    noise -= noise.mean()
    values = {"profile": base - 0.2, "ranked": base, "vote": base + noise + 0.001}

    verdict = select_system(values)
    assert (verdict.system, verdict.is_significant, verdict.tied) == ("ranked", False, ["vote"])
    verdict = select_system(values | {"vote": base + noise + 0.1})
    assert (verdict.system, verdict.is_significant) == ("vote", True)
    verdict = select_system(values | {"vote": base})
    assert (verdict.system, verdict.reasons[1]) == ("ranked", "On every query it scores the same as vote.")
    verdict = select_system(values | {"mine": base + noise + 0.1}, external_systems=["mine"])
    assert verdict.system == "ranked"
    assert "mine is 0.100 higher (significant" in verdict.reasons[-1]
    verdict = select_system({"profile": base - 0.2, "ranked": base, "mine": base + 0.1}, ["mine"])
    assert verdict.headline == "Of tagspark's systems, use ranked"
    assert "better than every other built-in system" in verdict.reasons[1]


def test_calibration_and_thresholds_of_a_worked_example():
    queries = pd.DataFrame(
        {"query_id": ["q", "unanswered"], "user_id": "ana", "hidden": [["a", "c", "d"], ["a"]]}
    )
    run = pd.DataFrame(
        {"query_id": "q", "rank": [1, 2, 3, 11], "tag": list("abcd"), "score": [1.0, 0.9, 0.15, 0.1]}
    )
    condition = summarize_condition(queries, run, input_count=0, with_context=False)
    assert condition.calibration == [
        {"predicted": 0.15, "observed": 1, "count": 1},
        {"predicted": 0.95, "observed": 0.5, "count": 2},
    ]
    assert condition.calibration_error == pytest.approx((0.85 + 2 * 0.45) / 3)
    thresholds = {row.min_score: (row.precision, row.recall) for row in condition.thresholds}
    assert (thresholds[0.1], thresholds[0.9]) == ((3 / 4, 3 / 4), (1 / 2, 1 / 4))
    assert summarize_condition(queries, run[2:], 0, False).thresholds[-1].precision is None


def test_the_simulated_user_accepts_or_types_one_tag_per_step():
    calls = []

    def suggest_tags(query_id, tags):
        calls.append(tags)
        return {"beach": ["dog", "sand", "sea"], "sand": ["sea"]}.get(tags[-1] if tags else None, ["dog"])

    assert count_accepted_tags("ana", ["beach", "sea", "rex", "sand"], suggest_tags) == 2
    assert calls == [[], ["beach"], ["beach", "sand"], ["beach", "sand", "sea"]]


def test_effort_is_the_mean_fraction_of_accepted_tags():
    queries = build_tables([["a"], ["a", "b", "c"]], {}).queries
    effort = simulate_effort(queries, lambda query_id, tags: ["a"], query_count=5, seed=0)
    assert (effort.accepted_fraction, effort.query_count) == ((1 / 2 + 1 / 4) / 2, 2)


def test_rescoring_a_released_evaluation_gives_its_stored_results(released_workspace):
    artifact = Workspace.open(released_workspace).require("evaluation")
    stored = msgspec.convert(artifact.manifest["result"], EvaluationResult)
    scores, per_query = score_tables(EvaluationTables.load(artifact), list(stored.systems))

    expected = read_parquet(artifact, "per-query")
    pd.testing.assert_frame_equal(per_query.reset_index(drop=True), expected)
    assert (scores.verdict.system, scores.verdict.tied) == (stored.verdict.system, stored.verdict.tied)
    for name, system in stored.systems.items():
        assert scores.systems[name].new_recall == pytest.approx(system.new_recall)
        for measure, comparison in system.versus_baseline.items():
            actual = scores.systems[name].versus_baseline[measure]
            assert msgspec.structs.astuple(actual) == pytest.approx(msgspec.structs.astuple(comparison))
