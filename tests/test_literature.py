"""FolkRank, LDA and PITF, without Spark. `test_privacy.py` runs them through a built model."""

import itertools
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tagspark.config import Settings
from tagspark.model.reader import deserialize_record
from tagspark.model.records import serialize_record
from tagspark.scoring.literature import BaselineQuery
from tagspark.scoring.sparse import SparseVector, find_top_k
from tagspark.training import literature
from tagspark.training.literature_models import fit_folkrank

pytestmark = pytest.mark.filterwarnings("error")

TOPICS = [[f"{topic}{index}" for index in range(6)] for topic in "abcd"]
SHARED_TAGS = list(itertools.chain(*TOPICS))
SETTINGS = Settings().with_overrides({"lda.topics": 8, "pitf.factors": 8})


def index_sets(tag_sets, shared_tags=SHARED_TAGS):
    """`tag_sets` are (user_id, tags) pairs. A set's digest and time are its index."""
    rows = [
        {"user_id": user_id, "digest": index, "first_used": float(index), "tags": tags}
        for index, (user_id, tags) in enumerate(tag_sets)
    ]
    return literature.index_public_sets(pa.Table.from_pylist(rows), shared_tags)


def build_query(public_sets, user_id, tags, **fields):
    tag_ids = np.sort(public_sets.tags.get_indexer(tags))
    own_sets = public_sets.sets[(public_sets.keys["user_id"] == user_id).to_numpy()]
    return BaselineQuery(user_id, SparseVector(tag_ids, np.ones(len(tags))), own_sets, **fields)


def sample_set(tag_sets, index):
    user_id, tags = tag_sets[index]
    return SimpleNamespace(user_id=user_id, tags=tags, digest=index, priority=0.0, input_count=2)


def compute_reference_folkrank(tag_sets, preference, damping):
    """Hotho et al.'s definition: the difference of two weight spreadings, by a dense solver."""
    triples = [(user_id, tag, index) for index, (user_id, tags) in enumerate(tag_sets) for tag in tags]
    nodes = list(dict.fromkeys(itertools.chain(*triples)))
    adjacency = np.zeros((len(nodes), len(nodes)))
    for triple in triples:
        for source, target in itertools.permutations(map(nodes.index, triple), 2):
            adjacency[source, target] += 1
    system = np.eye(len(nodes)) - damping * adjacency / adjacency.sum(axis=0)
    uniform = np.ones(len(nodes))
    preferred = uniform + len(nodes) * np.array([preference.get(node, 0) for node in nodes])
    with_extra, without = (np.linalg.solve(system, (1 - damping) * p / p.sum()) for p in (preferred, uniform))
    return dict(zip(nodes, 2 * (with_extra - without), strict=True))


@pytest.mark.parametrize("forgotten_users", [set(), {"cleo"}])
def test_folkrank_matches_its_definition(forgotten_users):
    tag_sets = [
        ("ana", ["a0", "a1", "own"]),
        ("ana", ["b0"]),
        ("ben", ["a0", "a2", "b1"]),
        ("cleo", ["a0", "a2"]),
        ("dan", ["c0", "c1", "c2", "b1"]),
    ]
    public_sets = index_sets(tag_sets)
    query = build_query(public_sets, "ana", ["a0"], forgotten_users=forgotten_users)
    scores = fit_folkrank(public_sets.to_folksonomy(), SETTINGS).score(query, 0.7, 0.4)
    visible_sets = [row for row in tag_sets if row[0] not in forgotten_users]
    expected = compute_reference_folkrank(visible_sets, {"ana": 0.4, "a0": 0.6}, 0.7)
    assert dict(zip(public_sets.tags[scores.tag_ids], scores.values, strict=True)) == pytest.approx(
        {tag: expected[tag] - min(expected.values()) for tag in public_sets.tags if tag in expected}, abs=1e-3
    )


@pytest.mark.parametrize("name", literature.TRAINERS)
def test_a_tuned_baseline_recovers_planted_topics(name):
    rng = np.random.default_rng(0)
    # Each user has two topics, so only the input tags tell which one a photo has.
    tag_sets = [
        (f"u{user}", rng.permutation(TOPICS[(user + photo % 2) % 4])[:5].tolist())
        for user in range(50)
        for photo in range(4)
    ]
    public_sets = index_sets(tag_sets)
    sampled_sets = [sample_set(tag_sets, index) for index in range(0, len(tag_sets), 4)]
    validation = literature.hold_out_sets(public_sets, sampled_sets, SETTINGS)
    baseline = literature.fit_baseline(name, public_sets.to_folksonomy(), validation, SETTINGS)
    baseline = deserialize_record(type(baseline), serialize_record(baseline))

    # u0 has the topics a and b.
    for user_id, topic in itertools.product(("u0", None), TOPICS[:2]):
        query = build_query(public_sets, user_id, topic[:2])
        tag_ids, values = baseline.score(query, *baseline.parameters).remove(query.input_tags.tag_ids)
        assert set(public_sets.tags[tag_ids[find_top_k(values, 4)]]) == set(topic[2:])


def test_tuning_maximises_each_coordinate():
    grid = [(0, 1, 2), (5,), (3, 4)]
    assert literature._maximize(lambda x, _, z: z - abs(x - 1), grid) == (1, 5, 4)


@pytest.mark.parametrize(("protocol", "expected_count"), [("random", 2), ("replay", 1)])
def test_validation_sets_are_not_fitted_on(protocol, expected_count):
    tag_sets = [("ana", tags) for tags in TOPICS[:3]]
    settings = SETTINGS.with_overrides({"evaluate.protocol": protocol})
    folksonomy, [(query, _)] = literature.hold_out_sets(
        index_sets(tag_sets), [sample_set(tag_sets, 1)], settings
    )
    assert folksonomy.sets.shape[0] == query.own_sets.shape[0] == expected_count


@pytest.mark.parametrize("name", literature.TRAINERS)
def test_without_shared_tags_a_baseline_suggests_the_users_own(name):
    public_sets = index_sets([("ana", ["sea", "sand"]), ("ben", ["other"])], shared_tags=[])
    validation = literature.hold_out_sets(public_sets, [], SETTINGS)
    baseline = literature.fit_baseline(name, public_sets.to_folksonomy(), validation, SETTINGS)
    baseline = deserialize_record(type(baseline), serialize_record(baseline))
    scores = baseline.score(build_query(public_sets, "ana", ["sea"]), *baseline.parameters)
    assert {"sea"} <= set(public_sets.tags[scores.tag_ids]) <= {"sea", "sand"}
