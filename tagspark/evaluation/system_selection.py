"""Selection of the system to recommend, with its explanation."""

from collections.abc import Collection, Mapping

from msgspec import Struct, field

from tagspark.evaluation.metrics import PRIMARY_MEASURE, Values
from tagspark.evaluation.significance import (
    Comparison,
    UserIds,
    compare_systems,
    compute_interval,
    compute_margin,
    compute_standard_error,
    format_p_value,
)

_DEFAULT_SYSTEM = "ranked"
_BASELINE = "profile"


class Verdict(Struct, frozen=True):
    system: str
    is_significant: bool = field(name="sure")
    """Whether `system` is significantly better than every other built-in system that was scored."""
    tied: list[str]
    """The built-in systems that do not differ significantly from it."""
    headline: str
    reasons: list[str]
    comparisons: dict[str, Comparison] = {}
    """Of each other system's P@5 with that of `system`."""


def select_baseline(systems: Collection[str]) -> str:
    """Return the baseline of the paired tests: `profile` if it was scored, else the first system."""
    return _BASELINE if _BASELINE in systems else next(iter(systems))


def select_system(
    values: Mapping[str, Values], external_systems: Collection[str] = (), user_ids: UserIds = None
) -> Verdict:
    """Select by per-query P@5: the best built-in system, or the default unless it is significantly worse."""
    means = {name: float(row.mean()) for name, row in values.items() if name not in external_systems}
    ranking = sorted(means, key=lambda name: (-means[name], name != _DEFAULT_SYSTEM))
    best = selected = ranking[0]
    if (
        _DEFAULT_SYSTEM in ranking[1:]
        and not compare_systems(values, best, user_ids)[_DEFAULT_SYSTEM].is_significant
    ):
        selected = _DEFAULT_SYSTEM
    comparisons = compare_systems(values, selected, user_ids)
    identical = [name for name in ranking if name != selected and (values[name] == values[selected]).all()]
    others = [name for name in ranking if name != selected and name not in identical]
    tied = [name for name in others if not comparisons[name].is_significant]
    if not any(row.any() for row in values.values()):
        return Verdict(selected, False, identical, "No system has a ground-truth tag in its top five", [])

    reasons = [_describe_precision(values[selected], user_ids)]
    if _BASELINE in others and means[_BASELINE] > 0:
        ratio = means[selected] / means[_BASELINE]
        reasons[0] += f" That is {ratio:.2f} times {_BASELINE}, which uses only the user's own tags."
    if best != selected:
        reasons.append(f"It is the default, and {best} is {_describe_difference(comparisons[best])}.")
    if identical:
        reasons.append(f"On every query it scores the same as {_join_names(identical)}.")
    if tied:
        names = _join_names(sorted(tied, key=lambda name: name != _BASELINE))  # never among the "N more"
        suffix = " It is significantly better than the rest." if len(tied) < len(others) else ""
        reasons.append(f"On these queries it does not differ significantly from {names}.{suffix}")
    elif others:
        difference = _describe_difference(comparisons[others[0]])
        scope = "built-in system" if external_systems else "system"
        reasons.append(f"It is better than every other {scope}. The closest, {others[0]}, is {difference}.")
    reasons += [
        f"The external system {name} is {_describe_difference(comparisons[name])}."
        for name in external_systems
    ]
    headline = f"Use {selected}"
    if len(ranking) == 1:
        headline = f"Of tagspark's systems, only {selected} was scored"
    elif any(comparisons[name].difference > 0 for name in external_systems):
        headline = f"Of tagspark's systems, use {selected}"
    is_significant = bool(others) and not (tied or identical)
    return Verdict(selected, is_significant, identical + tied, headline, reasons, comparisons)


def _describe_precision(values: Values, user_ids: UserIds) -> str:
    mean = float(values.mean())
    interval = compute_interval(mean, compute_margin(compute_standard_error(values, user_ids), len(values)))
    if interval is None:
        return f"Its {PRIMARY_MEASURE} is {mean:.3f}, on a single query."
    return (
        f"Its {PRIMARY_MEASURE} is {mean:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f}):"
        f" on average {5 * mean:.1f} of its first five suggestions are tags that the owner chose."
    )


def _describe_difference(comparison: Comparison) -> str:
    direction = "higher" if comparison.difference > 0 else "lower"
    difference = f"{abs(comparison.difference):.3f} {direction}" if comparison.difference else "equal"
    significance = "significant" if comparison.is_significant else "not significant"
    p_value = format_p_value(comparison.p_holm)
    return f"{difference} ({significance}: corrected p {p_value if '<' in p_value else '= ' + p_value})"


def _join_names(names: list[str], max_count: int = 4) -> str:
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
