"""Settings for `evaluate` and `study`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from tagspark.config.sections import PositiveInt, Section

REPLAY_MIN_TAGS = 4
SWEEPABLE_PREFIXES = (
    "seed",
    "evaluate.given",
    "vocabulary.",
    "vectors.",
    "neighbours.",
    "svd.",
    "blend.",
    "ranker.",
    "folkrank.",
    "lda.",
    "pitf.",
)


def expand_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply replay's default, and move all but the first value of each numeric list to `evaluate.sweep`.

    `svd.rank` keeps its list: one SVD serves all its values.
    """
    expanded, sweep = dict(overrides), []
    if overrides.get("evaluate.protocol") == "replay":
        expanded.setdefault("evaluate.min_tags", REPLAY_MIN_TAGS)
    for key, values in overrides.items():
        is_numeric_list = isinstance(values, list | tuple) and values and {*map(type, values)} <= {int, float}
        if is_numeric_list and key.startswith(SWEEPABLE_PREFIXES) and key != "svd.rank":
            expanded[key] = values[0]
            sweep += [f"{key}={value}" for value in dict.fromkeys(values) if value != values[0]]
    return expanded | ({"evaluate.sweep": sweep} if sweep else {})


class Evaluate(Section, frozen=True):
    systems: Annotated[
        tuple[str, ...],
        Meta(
            description="The systems to score; module:Class names a scorer of your own. "
            "Without a built-in one: the defaults that the corpus supports."
        ),
    ] = ()
    protocol: Annotated[
        Literal["random", "temporal", "replay"],
        Meta(description="Hold out a random tag set of a user, their newest, or the last quarter in time."),
    ] = "random"
    min_tags: Annotated[
        PositiveInt,
        Meta(description='The minimum size of a held-out tag set. With "replay" the default is 4.'),
    ] = 10
    per_bucket: Annotated[PositiveInt, Meta(description="Users to sample from each activity bucket.")] = 50
    replay_users: Annotated[
        PositiveInt, Meta(description='The maximum number of users that "replay" samples instead.')
    ] = 1000
    context: Annotated[
        bool, Meta(description="Give each query its photo's title, description, times and location.")
    ] = True
    given: Annotated[int, Meta(ge=0, description="The number of input tags per query.")] = 2
    pick: Annotated[
        Literal["random", "first"], Meta(description="Use random tags as input, or the photo's first.")
    ] = "random"
    export_training: Annotated[
        bool | None,
        Meta(description="Write the training split. Unset: up to 2 million photos.", examples=[True]),
    ] = None
    effort_queries: Annotated[
        int, Meta(ge=0, description="The number of queries on which to simulate tagging; 0 disables it.")
    ] = 40
    effort_systems: Annotated[
        tuple[str, ...], Meta(description="The systems to simulate. Empty: the best system and `profile`.")
    ] = ()
    sweep: Annotated[
        tuple[str, ...],
        Meta(
            description='Further values to score, as "key=value". A list in a numeric setting fills this in.'
        ),
    ] = ()

    @property
    def built_in_systems(self) -> list[str]:
        return [name for name in self.systems if ":" not in name]

    @property
    def import_paths(self) -> list[str]:
        return [name for name in dict.fromkeys(self.systems) if ":" in name]


class Study(Section, frozen=True):
    systems: Annotated[
        tuple[str, ...],
        Meta(description="The systems to pool. Empty: the best, `profile` and `similar-users`."),
    ] = ()
    queries: Annotated[PositiveInt, Meta(description="The number of queries to judge.")] = 130
    judges: Annotated[
        tuple[str, ...], Meta(min_length=1, description="The judges' names. Each gets every query.")
    ] = ("judge-1", "judge-2")
