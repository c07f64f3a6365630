"""The schemas of the stored tables, as Spark DDL strings. Importing this module loads no pyspark."""

PHOTOS = (
    "photo_id string, user_id string, tags array<string>, spellings array<string>, groups array<string>, "
    "posted_at timestamp, updated_at timestamp, url string, public boolean, "
    "title string, description string, taken_at timestamp, latitude double, longitude double"
)
"""One row per (user_id, photo_id).

`tags` are clean, distinct and in the owner's order; an untagged photo has an empty list, never null.
`spellings` is parallel to `tags`, and null where every tag was spelt clean. `groups` is never null.
The columns from `title` on are optional, and absent from the files of format 1 tables: read with this schema.
"""

CONTEXT = (
    "title string, description string, taken_at timestamp, posted_at timestamp, "
    "latitude double, longitude double"
)
HISTORY = f"array<struct<tags array<string>, {CONTEXT}, photo_id string>>"
"""A user's photos that are newer than the model, oldest first."""

FLOAT_ID_PATTERN = r"^\d+\.0$"
"""An integer id that passed through a floating-point column. `ingest` stores it without the `.0`."""

# Training. In `TAG_SETS`, times are epoch seconds or -inf, and an empty spelling stands for the clean tag.

TAG_SETS = """
    user_id string,
    tags array<struct<tag string, spelling string, public_spellings array<string>, public_set_count int>>,
    tag_sets array<struct<
        tag_indices array<int>, digest long, public boolean, photo_count int,
        first_used double, last_used double, groups array<string>
    >>,
    has_groups boolean, byte_count long,
    photos array<array<struct<
        id_hashes long, public boolean, taken_at double, posted_at double, latitudes float, longitudes float,
        words array<long>
    >>>
"""
"""One row per user: their distinct `tags` in code point order, and their `tag_sets` in order of last use.

`tag_indices` are ascending indices into `tags`. `digest` hashes the user and the tags. `groups` are those of
the set's public photos. `byte_count` estimates the size of the user's profile in a model.
`photos` is parallel to `tag_sets`, and has fields of `model.photos.Photos`.
"""

VOCABULARY = "tag_id int, tag string, label string, users long"
"""The shared tags. `tag_id` counts up from 0 in code point order."""

PUBLIC_TAG_SETS = "entity_id string, tag_sets array<array<int>>"
"""One row per user or group: its public tag sets as ascending tag ids, a user's in order of digest."""

TAG_COUNTS = "entity_id string, tag_ids array<int>, set_counts array<int>"
"""Term frequencies: how many of the entity's public tag sets have each tag."""

IDF = "tag_id int, tag string, df long, idf double, occurrences long, max_set_count int, entity_count long"
"""One row per shared tag, with `df` and `idf` 0 where no entity of the space has it."""

UNIT_VECTORS = "entity_id string, tag_ids array<int>, weights array<double>"

COOCCURRENCE = (
    "tag_id int, tag_ids array<int>, packed_counts array<long>, repetitions array<long>, threshold int"
)
"""A row of `model.tables.Cooccurrence`. `packed_counts` has the user count above the share sum's bits."""

KEYED_SETS = (
    "keys array<long>, key_set_indices array<int>, indptr array<int>, tag_ids array<int>, owners array<long>"
)
"""One row per user: a `model.pairs.KeyedSets`."""

SAMPLED_SETS = (
    "priority double, user_id string, tags array<string>, bucket int, first_used double, "
    "digest long, input_count int"
)

ALPHA_FITS = (
    "alpha double, p double, form string, n long, support long, occurrences long, log_likelihood double, "
    "gain double, at_bound boolean, too_little_data boolean, counts array<long>, frequencies array<long>"
)
"""Follows a key column: `tag` or `user_id`."""

# Inference.

QUERIES = f"""
    query_id string, user_id string, tags array<string>, weights array<double>, exclude array<string>,
    prefix string, {CONTEXT}, photo_id string, history {HISTORY}
"""
"""All but `query_id` and `tags` are optional. The stored photo `photo_id` is not evidence for its query."""

LABELLED_QUERIES = f"""
    query_id string, user_id string, tags array<string>, ground_truth_tags array<string>,
    mask struct<since double, private boolean>, history {HISTORY}
"""

SUGGESTIONS = (
    "system string, query_id string, rank int, tag string, label string, score double, novel boolean, "
    "reason string"
)

QUERY_SUGGESTIONS = "query_id string, rank int, tag string, label string, score double"
PHOTO_SUGGESTIONS = f"{QUERY_SUGGESTIONS}, user_id string, photo_id string"
"""What `recommend` writes for a query file, and for the photos table. `--explain` adds `reason`."""

DEPTH = 20
"""The number of suggestions that a labelled query is scored on."""

RANKING_EXAMPLES = "query_id string, novel_tags array<string>, blend_hits array<boolean>"
"""One row per labelled query, with the arrays of a `training.examples.RankingExample` flattened."""

TEST_QUERIES = (
    "query_id string, user_id string, photo_id string, url string, public boolean, bucket int, "
    "tags array<string>, hidden array<string>, novel array<string>"
)
"""`tags` are the input, `hidden` the ground truth, and `novel` the hidden tags that the user never used."""

# Rows that hold a batch each, as encoded by `model.records`.

BLOCKS = "key long, block binary"
"""A serialised table or `PhotoBlock`, or the name of its file. The JVM copies bytes far faster than rows."""

_SPARSE_ROWS = "struct<indptr array<int>, tag_ids array<int>, values array<double>>"
SEARCH_VECTORS = f"""
    batch_id long, spec_index long, byte_count long, user_ids array<string>,
    input_tags {_SPARSE_ROWS}, search_tags {_SPARSE_ROWS}, profile_vectors {_SPARSE_ROWS},
    profile_rows array<int>, concept_vectors struct<shape array<long>, values array<float>>
"""

NEIGHBOURS = (
    "batch_id long, spec_index long, indptr array<int>, shards array<int>, rows array<int>, "
    "weights array<double>"
)

MODEL_FILES = "name string, byte_count long, xxh3 string, content binary"
"""`content` is null where the task has written the file itself."""
