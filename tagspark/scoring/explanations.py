"""The reason for each suggestion, in words that reveal no other user, text or location."""

from collections.abc import Collection

import numpy as np

from tagspark.csr import compute_row_indices
from tagspark.scoring.baselines import get_cooccurring_tags
from tagspark.scoring.context import QueryContext
from tagspark.scoring.ranked.features import FEATURE_NAMES

_RECENT_SET_COUNT = 3
_DEFAULT_REASON = "popular with other people"
# For `ranked`: a reason, with the features that give it and the least value of each.
_STRONG_REASONS = {
    "in the title": {"phrase.in_title": 1},
    "in the description": {"phrase.in_description": 1},
    "the year of its date": {"phrase.is_year": 1},
}
_OWN_REASONS = {
    "on your photos with a similar title": {"best.text": 0.55},
    "on your photos taken near here": {"best.location": 0.15},
    "on your photos from around that time": {"best.taken": 0.04, "best.posted": 0.04},
}
_SHARED_REASONS = {
    "used near here": ("shared.block", "shared.district", "shared.region"),
    "used on photos with a similar title": ("shared.term_max",),
    "used at this time of year": ("shared.month_of_year_reverse",),
}
_MIN_SHARE = {"used at this time of year": 0.5}


def explain_tags(
    context: QueryContext, evidence: Collection[str], tag_ids: np.ndarray, reasons: dict[int, str]
) -> list[str]:
    """Return, for each tag, the most direct of the kinds of `evidence`; else its entry in `reasons`."""
    explainers = {
        "cooccurrence": _explain_by_cooccurrence,
        "history": _explain_by_history,
        "previous": _explain_by_previous_photo,
        "expansion": _explain_by_expansion,
    }
    for kind, explain in explainers.items():
        reasons = reasons | explain(context, tag_ids) if kind in evidence else reasons
    return [reasons.get(tag_id, _DEFAULT_REASON) for tag_id in tag_ids.tolist()]


def explain_candidates(context: QueryContext, tag_ids: np.ndarray, features: np.ndarray) -> list[str]:
    """Return the reasons of `ranked`, for the suggested rows of a query's `Candidates`."""
    known_ids, reasons = tag_ids[tag_ids >= 0], []
    by_photos = _explain_by_previous_photo(context, known_ids) | _explain_by_expansion(context, known_ids)
    by_history, by_cooccurrence = (
        _explain_by_history(context, known_ids),
        _explain_by_cooccurrence(context, known_ids),
    )
    for tag_id, row in zip(tag_ids.tolist(), features.tolist(), strict=True):
        values = dict(zip(FEATURE_NAMES, row, strict=False))
        strong, own = (
            [
                reason
                for reason, minima in table.items()
                if any(values[name] >= minima[name] for name in minima)
            ]
            for table in (_STRONG_REASONS, _OWN_REASONS)
        )
        shares = {by_cooccurrence.get(tag_id): values["shared.input_max"]}
        shares |= {
            reason: max(map(values.__getitem__, names)) - _MIN_SHARE.get(reason, 0)
            for reason, names in _SHARED_REASONS.items()
        }
        shares[f"goes with {'your usual tags' if len(context.history.ages) else 'the likeliest tags'}"] = (
            values["similar.likely"] / 4
        )
        shared = (
            max(shares, key=shares.__getitem__)
            if max(shares.values()) > 0.02
            else by_cooccurrence.get(tag_id)
        )
        reasons.append(
            next(
                filter(None, [*strong, by_photos.get(tag_id), *own, by_history.get(tag_id), shared]),
                _DEFAULT_REASON,
            )
        )
    return reasons


def _explain_by_expansion(context: QueryContext, tag_ids: np.ndarray) -> dict[int, str]:
    history, profile = context.history, context.history.profile
    is_own, local_indices = context.find_local_indices(tag_ids)
    is_known, input_indices = context.find_local_indices(context.input_tags.tag_ids)
    if not (len(local_indices) and len(input_indices)):
        return {}
    tags, set_indices, columns = profile.local_tag_indices, compute_row_indices(profile.indptr), []
    for input_index in input_indices.tolist():
        has_input = np.bincount(set_indices[tags == input_index], minlength=len(profile.public))[set_indices]
        columns.append(
            np.bincount(tags, has_input * history.entry_photo_counts, len(profile.tag_ids))[local_indices]
        )
    input_tags = history.get_tags(context.input_tags.tag_ids[is_known])
    return {
        tag_id: f"you have used it with {input_tags[row.argmax()]} {_format_count(row.max())}"
        for tag_id, row in zip(tag_ids[is_own].tolist(), np.transpose(columns), strict=True)
        if row.any()
    }


def _explain_by_previous_photo(context: QueryContext, tag_ids: np.ndarray) -> dict[int, str]:
    return dict.fromkeys(
        context.history.profile.tag_ids[context.previous_tag_indices].tolist(), "on your previous photo"
    )


def _explain_by_history(context: QueryContext, tag_ids: np.ndarray) -> dict[int, str]:
    profile = context.history.profile
    is_own, local_indices = context.find_local_indices(tag_ids)
    first_recent_set: int = max(
        len(profile.public) - _RECENT_SET_COUNT, int(profile.last_used.searchsorted(-np.inf, "right"))
    )
    recent_indices = profile.local_tag_indices[profile.indptr[first_recent_set] :]
    return {
        tag_id: "on one of your latest photos"
        if index in recent_indices
        else f"you have used it {_format_count(context.history.photo_counts[index])}"
        for tag_id, index in zip(tag_ids[is_own].tolist(), local_indices, strict=True)
    }


def _explain_by_cooccurrence(context: QueryContext, tag_ids: np.ndarray) -> dict[int, str]:
    model = context.model
    input_ids = context.input_tags.truncate(model.tag_count).tag_ids
    if not len(input_ids):
        return {}
    counts = np.array([get_cooccurring_tags(model.cooccurrence, row).lookup(tag_ids) for row in input_ids])
    shares = counts.T / model.vocabulary.user_counts[input_ids]
    input_tags = context.history.get_tags(input_ids)
    return {
        tag_id: f"used with {input_tags[row.argmax()]} on public photos"
        for tag_id, row in zip(tag_ids.tolist(), shares, strict=True)
        if row.any()
    }


def _format_count(count: float) -> str:
    return "once" if count == 1 else f"{count:.0f} times"
