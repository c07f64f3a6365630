"""`suggest`: one query, without Spark or Java."""

import logging
from collections.abc import Sequence
from typing import Any

from tagspark.jit import interpret_kernels
from tagspark.runs.job import Job, Outcome
from tagspark.scoring.registry import get_default_system, warn_about_fallback
from tagspark.suggester import Suggester, Suggestion

logger = logging.getLogger(__name__)


def run(
    job: Job, user: str | None, tags: Sequence[str], system: str | None, top: int, **options: Any
) -> Outcome:
    """`options` holds the further arguments of `Suggester.suggest`."""
    with interpret_kernels():
        suggester = Suggester.open(job.workspace.root, job.overrides)
        system = system or get_default_system(suggester.manifest)
        suggestions = suggester.suggest(user, tags, system, top, **options)
    warn_about_fallback(system, suggester.manifest)
    if suggestions.unknown_tags:
        logger.warning(f"the model does not know {', '.join(map(repr, suggestions.unknown_tags))}")
    rows = [
        {key: value for key, value in suggestion._asdict().items() if value is not None}
        for suggestion in suggestions
    ]
    document = {
        "suggestions": rows,
        "system": system,
        "model": suggestions.model,
        "unknown_tags": suggestions.unknown_tags,
    }
    return Outcome(document, format_suggestions(suggestions))


def format_suggestions(suggestions: Sequence[Suggestion]) -> str:
    """Return one line per suggestion."""
    labels = [" ".join(suggestion.label.split()) for suggestion in suggestions]
    width = max(map(len, labels), default=0)
    lines = (
        f"{label:<{width}}  {suggestion.score:<9.3g}  {suggestion.reason or ''}".rstrip()
        for label, suggestion in zip(labels, suggestions, strict=True)
    )
    return "\n".join(lines) or "No suggestions."
