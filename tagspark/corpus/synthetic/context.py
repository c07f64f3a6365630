"""The context fields of synthetic photos: text, time taken and coordinates."""

from string import Formatter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagspark.corpus.synthetic.sampling import Integers, compute_indptr
from tagspark.corpus.synthetic.tag_sets import TagSets
from tagspark.corpus.synthetic.vocabulary import LOCATION, TOPIC, TOPIC_SIZE, WORDS, Vocabulary

# The fractions of sessions that have each field, as in a sample of 38,678 Flickr photos.
_TITLE_RATE, _DESCRIPTION_RATE, _TAKEN_AT_RATE, _COORDINATES_RATE = 0.62, 0.30, 0.92, 0.77
_CAMERA_TITLE_FRACTION = 0.05
_CAMERA_TITLES = pa.array([f"{prefix}_{number:04}" for prefix in ("IMG", "DSC") for number in range(10_000)])
_SESSION_SIGMA_DEGREES, _TAG_SET_SIGMA_DEGREES = 0.02, 0.0005


def sample_context(
    vocabulary: Vocabulary,
    tag_sets: TagSets,
    phrases: pa.Array,
    row: Integers,
    copy_index: Integers,
    rng: np.random.Generator,
) -> dict[str, pa.Array]:
    """Return the context columns of `schemas.PHOTOS`. A session has a field on all its photos or on none.

    Args:
        phrases: the text of each tag id in `tag_sets`.
        row: each photo's row in `tag_sets`.
        copy_index: each photo's index among the photos of that row.
    """
    session, session_count = tag_sets.session, tag_sets.session[-1] + 1

    def sample_sessions(rate: float) -> np.ndarray:
        return (rng.random(session_count) < rate)[session]

    offsets = vocabulary.get_source_offsets(tag_sets.subtopic, tag_sets.seconds)
    sizes = tag_sets.tag_ids.sizes
    own_tag_ids = tag_sets.tag_ids.values[
        compute_indptr(sizes)[:-1] + rng.integers(sizes, size=(3, len(sizes)))
    ]
    field_tag_ids = {
        "tag": own_tag_ids.min(axis=0),  # common words have the low ids
        "topic": vocabulary.entry_tag_ids[offsets[:, TOPIC] + rng.integers(TOPIC_SIZE // 2, size=len(sizes))],
        "location": vocabulary.entry_tag_ids[offsets[:, LOCATION]],
    }
    fields = {name: phrases.take(tag_ids) for name, tag_ids in field_tag_ids.items()}
    has_title = sample_sessions(_TITLE_RATE)
    titles, title_indices = _fill_templates(WORDS["titles"], fields, has_title, rng)
    descriptions, description_indices = _fill_templates(
        WORDS["descriptions"], fields, sample_sessions(_DESCRIPTION_RATE), rng
    )
    has_camera_title = has_title & sample_sessions(_CAMERA_TITLE_FRACTION)
    camera_title_indices = len(titles) + np.arange(len(row)) % len(_CAMERA_TITLES)

    centres = np.array([location["coordinates"] for location in vocabulary.locations])
    coordinates = np.round(
        centres[tag_sets.subtopic % len(centres)]
        + rng.normal(0, _SESSION_SIGMA_DEGREES, (session_count, 2))[session]
        + rng.normal(0, _TAG_SET_SIGMA_DEGREES, (len(session), 2)),
        decimals=5,
    )
    lacks_coordinates = ~sample_sessions(_COORDINATES_RATE)[row]
    return {
        "title": pa.concat_arrays([titles, _CAMERA_TITLES]).take(
            np.where(has_camera_title[row], camera_title_indices, title_indices[row])
        ),
        "description": descriptions.take(description_indices[row]),
        "taken_at": pa.array(
            (tag_sets.seconds[row] + copy_index) * 10**6,
            pa.timestamp("us", "UTC"),
            mask=~sample_sessions(_TAKEN_AT_RATE)[row],
        ),
        "latitude": pa.array(coordinates[row, 0], mask=lacks_coordinates),
        "longitude": pa.array(coordinates[row, 1], mask=lacks_coordinates),
    }


def _fill_templates(
    templates: list[str], fields: dict[str, pa.Array], has_text: np.ndarray, rng: np.random.Generator
) -> tuple[pa.Array, Integers]:
    """Fill a random template for each row of `fields`; return the texts, and each row's index in them.

    The rows where `has_text` is false get index 0, which is null.
    """
    choices = np.where(has_text, rng.integers(len(templates), size=len(has_text)), -1)
    texts, text_indices = [pa.nulls(1, pa.string())], np.zeros(len(has_text), np.int64)
    for choice, template in enumerate(templates):
        rows = np.flatnonzero(choices == choice)
        parts = []
        for literal, name, _, _ in Formatter().parse(template):
            parts.append(pa.repeat(literal, len(rows)))
            if name:
                values = fields[name.lower()].take(rows)
                parts.append(pc.utf8_title(values) if name.istitle() else values)
        text_indices[rows] = sum(map(len, texts)) + np.arange(len(rows))
        texts.append(pc.binary_join_element_wise(*parts, ""))
    return pa.concat_arrays(texts), text_indices
