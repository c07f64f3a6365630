"""One block of synthetic users, as an Arrow table of photos."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagspark.corpus.synthetic.context import sample_context
from tagspark.corpus.synthetic.population import SAMPLES_PER_DISTINCT_SET, Population
from tagspark.corpus.synthetic.sampling import Integers, compute_indptr, expand_rows
from tagspark.corpus.synthetic.tag_sets import RaggedArray, TagSets, sample_tag_sets
from tagspark.corpus.synthetic.vocabulary import PERSONAL_TAG_COUNT, WORDS

LARGE_GROUP_ID = "everything"

_TITLE_CASE_USER_FRACTION = 0.15
_MEAN_UPLOAD_DELAY_SECONDS = 3 * 86_400
_TIMESTAMP_TYPE = pa.timestamp("us", "UTC")
_SURNAMES = pa.array(
    [stem + suffix for suffix in WORDS["surname_suffixes"] for stem in WORDS["surname_stems"]]
)


def generate_photo_block(population: Population, block: int) -> pa.Table:
    """Generate the photos of one block, as a pure function of `population` and the index `block`."""
    rng = np.random.default_rng([population.seed, 1, block])
    users = population.blocks[block]
    tag_sets = sample_tag_sets(population, users, rng)
    row, copy_index = expand_rows(_sample_photo_counts(population, users, tag_sets, rng))
    user = tag_sets.user[row]
    tag_sets, phrases = _name_tags(population, users, tag_sets)
    tags, spellings = (
        _build_list_array(tag_sets.tag_ids.sizes, texts.take(tag_sets.tag_ids.values))
        for texts in (pc.replace_substring(phrases, " ", ""), pc.utf8_title(phrases))
    )
    upload_delay = rng.exponential(_MEAN_UPLOAD_DELAY_SECONDS, len(users)).astype(np.int64)[user]
    is_spelt_clean = (rng.random(len(users)) >= _TITLE_CASE_USER_FRACTION)[tag_sets.user]
    is_number = np.asarray(pc.utf8_is_digit(phrases))[tag_sets.tag_ids.values]
    is_spelt_clean |= np.logical_and.reduceat(is_number, np.asarray(tags.offsets)[:-1])
    return pa.table(
        {
            "photo_id": _format_ids("", (block + 1) * 10**9 + np.arange(len(row))),
            "user_id": _format_ids("user", np.array(users)).take(user),
            "tags": tags.take(row),
            "spellings": spellings.take(pa.array(row, mask=is_spelt_clean[row])),
            "groups": _assign_groups(population, tag_sets.groups, row, copy_index, rng),
            "posted_at": pa.array(
                (tag_sets.seconds[row] + copy_index + upload_delay) * 10**6, _TIMESTAMP_TYPE
            ),
            "updated_at": pa.nulls(len(row), _TIMESTAMP_TYPE),
            "url": pa.nulls(len(row), pa.string()),
            "public": tag_sets.public[row],
            **sample_context(population.vocabulary, tag_sets, phrases, row, copy_index, rng),
        }
    )


def _sample_photo_counts(
    population: Population, users: range, tag_sets: TagSets, rng: np.random.Generator
) -> Integers:
    shape = population.shape
    sets_per_photo = shape.sets_per_user * SAMPLES_PER_DISTINCT_SET / shape.photos_per_user
    photo_counts = rng.geometric(sets_per_photo, len(tag_sets.user))
    if shape.giant_user and users.start == 0:
        count = population.set_counts[0]
        photo_counts[:count] = 1 + rng.multinomial(shape.giant_user - count, np.full(count, 1 / count))
    return photo_counts


def _name_tags(population: Population, users: range, tag_sets: TagSets) -> tuple[TagSets, pa.Array]:
    """Give each user's personal tags ids of their own; return the new sets, and the text of each tag id."""
    shared = pa.array(population.vocabulary.phrases)
    tag_ids, sizes = tag_sets.tag_ids.values.copy(), tag_sets.tag_ids.sizes
    is_personal = tag_ids >= len(shared)
    owners = users.start + np.repeat(tag_sets.user, sizes)[is_personal]
    name_ids, indices = np.unique(
        owners * PERSONAL_TAG_COUNT + tag_ids[is_personal] - len(shared), return_inverse=True
    )
    tag_ids[is_personal] = len(shared) + indices
    phrases = pa.concat_arrays([shared, _format_names(name_ids)])
    return replace(tag_sets, tag_ids=RaggedArray(sizes, tag_ids)), phrases


def _format_names(name_ids: Integers) -> pa.Array:
    """Map distinct ids to distinct names, with a numeric suffix once the combinations are exhausted."""
    surname_ids, given_name_ids = np.divmod(name_ids, len(WORDS["given_names"]))
    numbers = surname_ids // len(_SURNAMES)
    return pc.binary_join_element_wise(
        pa.array(WORDS["given_names"]).take(given_name_ids),
        " ",
        _SURNAMES.take((surname_ids + 37 * given_name_ids) % len(_SURNAMES)),
        pc.if_else(numbers > 0, _format_ids("", numbers), ""),
        "",
    )


def _assign_groups(
    population: Population, groups: RaggedArray, row: Integers, copy_index: Integers, rng: np.random.Generator
) -> pa.Array:
    """Put the first photo of each tag set in the set's groups, and any photo in the large group by chance."""
    sampled_counts = np.where(copy_index == 0, groups.sizes[row], 0)
    sizes = sampled_counts + (rng.random(len(row)) < population.shape.giant_pool)
    photo, index = expand_rows(sizes)
    ids = np.zeros(len(photo), dtype=np.int64)
    is_sampled = index < sampled_counts[photo]
    ids[is_sampled] = groups.values
    return _build_list_array(sizes, pc.if_else(is_sampled, _format_ids("group", ids), LARGE_GROUP_ID))


def _format_ids(prefix: str, ids: Integers) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")


def _build_list_array(sizes: Integers, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(compute_indptr(sizes).astype(np.int32), values)
