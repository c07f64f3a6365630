"""The systems by name: each one's scorer, and what it needs from a model."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Literal

from tagspark.config import Settings
from tagspark.errors import InputError, unknown
from tagspark.model.manifest import Manifest
from tagspark.scoring import baselines, blends, literature
from tagspark.scoring.batch import Scorer
from tagspark.scoring.ranked.training import RANKED
from tagspark.scoring.search_vectors import NeighbourSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class System:
    """
    Attributes:
        scorer: None for `ranked`, which selects and explains its own suggestions.
        evidence: what it reads besides neighbour votes. Decides its tables and its reasons.
        neighbours: the search whose votes it reads.
        is_blend: whether it has a λ to tune.
        variant_of: for a member of a sweep over `vectors.tf` or `svd.rank`, the plain system's name.
    """

    name: str
    scorer: Scorer | None
    evidence: tuple[Literal["expansion", "previous", "history", "cooccurrence"], ...] = ()
    neighbours: NeighbourSpec | None = None
    is_blend: bool = False
    variant_of: str | None = None

    @property
    def uses_groups(self) -> bool:
        return self.neighbours is not None and self.neighbours.space == "groups"


def _declare_systems(tf: str, rank: int) -> Iterator[System]:
    searches = {
        "similar-users": NeighbourSpec("similar", "users", tf),
        "concept-users": NeighbourSpec("concept", "users", tf, rank),
        "similar-groups": NeighbourSpec("similar", "groups", tf),
        "concept-groups": NeighbourSpec("concept", "groups", tf, rank),
    }
    yield System(RANKED, None, ("cooccurrence",))
    yield System("frequency", baselines.score_frequency, ("history",))
    yield System("profile", baselines.score_profile, ("expansion",))
    for name, spec in searches.items():
        yield System(name, partial(blends.score_neighbours, spec), neighbours=spec)
    for name, spec in searches.items():
        yield _declare_blend(f"profile+{name}", spec)
    yield System("popular", baselines.score_popularity)
    yield System("cooccurrence", baselines.score_cooccurrence, ("cooccurrence",))
    yield System("vote", baselines.score_vote_plus, ("cooccurrence",))
    yield System("recency", baselines.score_recency, ("history",))
    yield System("previous", baselines.score_previous, ("previous",))
    for name in literature.BASELINES:
        yield System(name, partial(literature.score_baseline, name), ("history",))


def _declare_blend(name: str, spec: NeighbourSpec) -> System:
    return System(name, partial(blends.score_blend, name, spec), ("expansion",), spec, is_blend=True)


def _declare_variants(system: System, settings: Settings) -> Iterator[System]:
    """Yield a system for each further `vectors.tf` and `svd.rank`, named like `concept-users[rank=50]`."""
    base = system.neighbours
    if base is None:
        return
    ranks = dict.fromkeys(settings.svd.ranks if base.method == "concept" else [0])
    for tf, rank in itertools.product(dict.fromkeys(settings.vectors.tfs), ranks):
        if labels := [f"tf={tf}"] * (tf != base.tf) + [f"rank={rank}"] * (rank != base.rank):
            name, spec = f"{system.name}[{','.join(labels)}]", base._replace(tf=tf, rank=rank)
            variant = System(name, partial(blends.score_neighbours, spec), neighbours=spec)
            yield replace(_declare_blend(name, spec) if system.is_blend else variant, variant_of=system.name)


@lru_cache(16)
def get_registry(settings: Settings) -> dict[str, System]:
    """Return every system by name, each followed by its sweep variants."""
    systems = _declare_systems(settings.vectors.tfs[0], settings.svd.ranks[0])
    members = (member for system in systems for member in (system, *_declare_variants(system, settings)))
    return {system.name: system for system in members}


ALL_SYSTEM_NAMES = tuple(get_registry(Settings()))
SYSTEM_NAMES = tuple(name for name in ALL_SYSTEM_NAMES if name not in literature.BASELINES)
"""The systems that are fitted by default."""


def select_systems(
    names: Sequence[str], settings: Settings, has_groups: bool, with_variants: bool = False
) -> list[System]:
    """Return the named systems or, with no names, the default ones that the corpus allows."""
    registry = get_registry(settings)
    for name in names:
        if name not in ALL_SYSTEM_NAMES:
            raise unknown("system", name, ALL_SYSTEM_NAMES)
        if registry[name].uses_groups and not has_groups:
            raise InputError(
                f"{name} needs groups, and no public photo is in one; ingest a table of groups too"
            )
    names = names or [name for name in SYSTEM_NAMES if has_groups or not registry[name].uses_groups]
    return [
        system
        for name in dict.fromkeys(names)
        for system in registry.values()
        if system.name == name or (with_variants and system.variant_of == name)
    ]


def get_default_system(manifest: Manifest) -> str:
    return RANKED if RANKED in manifest.systems else manifest.systems[0]


def resolve_system(name: str | None, manifest: Manifest, settings: Settings) -> System:
    """Return a system as a built model serves it."""
    name = name or get_default_system(manifest)
    system = get_registry(settings).get(name)
    if system is None:
        raise unknown("system", name, ALL_SYSTEM_NAMES)
    if name not in manifest.systems and not _can_serve(system, manifest, settings):
        if system.uses_groups and "groups" not in manifest.spaces:
            raise InputError(f"{name} needs a model built with groups, and this one has none")
        raise InputError(f"the model was built without {name}; add it to build.systems and build again")
    return system


def warn_about_fallback(name: str, manifest: Manifest) -> None:
    if name == RANKED and manifest.ranker.notes:
        logger.warning(" ".join(manifest.ranker.notes))


def get_neighbour_specs(systems: Iterable[System]) -> list[NeighbourSpec]:
    return list(dict.fromkeys(system.neighbours for system in systems if system.neighbours))


def uses_cooccurrence(systems: Iterable[System]) -> bool:
    return any("cooccurrence" in system.evidence for system in systems)


def _can_serve(system: System, manifest: Manifest, settings: Settings) -> bool:
    """Return whether the tables that were fitted for other systems are enough for `system` too."""
    built = [get_registry(settings)[name] for name in manifest.systems]
    specs = get_neighbour_specs(built)
    specs += [spec._replace(method="similar", rank=0) for spec in specs]
    return (
        system.name not in (RANKED, *literature.BASELINES)
        and (
            not system.is_blend or system.name in manifest.blend_weights or settings.blend.weight is not None
        )
        and system.neighbours in (None, *specs)
        and uses_cooccurrence([system]) <= uses_cooccurrence(built)
    )
