"""The tags of a synthetic corpus, and the distribution from which a session samples them."""

import itertools
import tomllib
from functools import cached_property
from importlib import resources

import numpy as np

from tagspark.corpus.synthetic.sampling import Floats, Integers, build_sampling_table, compute_zipf_weights

WORDS = tomllib.loads(resources.files(__package__).joinpath("words.toml").read_text("utf-8"))
TOPIC_SIZE = 24
PERSONAL_TAG_COUNT = 8 * len(WORDS["given_names"])
UNIVERSAL_TAG = "photo"
TAG_TABLE_BITS = 20
YEARS = range(2004, 2015)

# The sources from which a session samples a tag.
GLOBAL, TOPIC, SUBTOPIC, SIBLING_SUBTOPICS, LOCATION, DATE, PERSONAL = range(7)

_LOCATION_SIZE = 6
_DATE_SIZE = 4
_FULL_COMPOUND_SCALE = 0.1


class Vocabulary:
    """A subtopic is a topic at a location, with the index `topic * len(locations) + location`.

    Each source is a range of `entry_tag_ids`, in which a tag may recur. The ids below `len(phrases)` are the
    shared tags, the last of them `UNIVERSAL_TAG`; a user's personal tags follow them.
    """

    def __init__(self, scale: float, personal_weight: float) -> None:
        # Heaps' law: a vocabulary grows with about the square root of the corpus.
        self.locations = WORDS["locations"][: max(2, round(len(WORDS["locations"]) * scale**0.45))]
        self._topic_weights = compute_zipf_weights(len(WORDS["topics"]), 0.5, 2)
        self._location_weights = compute_zipf_weights(len(self.locations), 1.0, 2)
        self._subtopic_weights = np.outer(self._topic_weights, self._location_weights).ravel()
        self._personal_weight = personal_weight

        # Only a large corpus needs compounds such as `lisbon beach` for its vocabulary size.
        compound_count = int(TOPIC_SIZE * scale / _FULL_COMPOUND_SCALE)
        subtopics = [
            f"{location['tags'][0]} {topic[rank]}"
            if rank < compound_count
            else topic[(7 * rank + 5 * index) % len(topic)]  # each location favours other words
            for topic in WORDS["topics"]
            for index, location in enumerate(self.locations)
            for rank in range(TOPIC_SIZE)
        ]
        sections = (
            WORDS["general"],
            [word for topic in WORDS["topics"] for word in topic[:TOPIC_SIZE]],
            subtopics,
            [tag for location in self.locations for tag in (location["tags"] * 3)[:_LOCATION_SIZE]],
            [tag for year in YEARS for month in WORDS["months"] for tag in (str(year), *month)],
            [UNIVERSAL_TAG],
        )
        self._section_ends = np.cumsum([len(section) for section in sections])
        tag_ids: dict[str, int] = {}
        shared_ids = [tag_ids.setdefault(phrase, len(tag_ids)) for phrase in itertools.chain(*sections)]
        self.phrases = list(tag_ids)
        self.entry_tag_ids = np.append(shared_ids, len(tag_ids) + np.arange(PERSONAL_TAG_COUNT))

    def find_subtopics(self, positions: Floats) -> Integers:
        return np.searchsorted(np.cumsum(self._subtopic_weights)[:-1], positions % 1)

    def get_source_offsets(self, subtopics: Integers, seconds: Integers) -> Integers:
        """Return the first entry of each source, as a (session_count, source_count) matrix.

        Args:
            subtopics: the subtopic of each session.
            seconds: the Unix time of each session.
        """
        topics, locations = np.divmod(subtopics, len(self.locations))
        months = seconds.astype("datetime64[s]").astype("datetime64[M]") - np.datetime64(f"{YEARS[0]}-01")
        topic_start, subtopic_start, location_start, date_start, _, personal_start = self._section_ends
        offsets = np.zeros((len(subtopics), PERSONAL + 1), dtype=np.int64)
        offsets[:, TOPIC] = topic_start + topics * TOPIC_SIZE
        offsets[:, SUBTOPIC] = subtopic_start + subtopics * TOPIC_SIZE
        offsets[:, SIBLING_SUBTOPICS] = subtopic_start + (subtopics - locations) * TOPIC_SIZE
        offsets[:, LOCATION] = location_start + locations * _LOCATION_SIZE
        offsets[:, DATE] = date_start + months.astype(np.int64) % (12 * len(YEARS)) * _DATE_SIZE
        offsets[:, PERSONAL] = personal_start
        return offsets

    @cached_property
    def sampling_table(self) -> tuple[Integers, Integers]:
        """The sampling table of (source, index in the source). Its weights are fitted to the crawl."""
        topic_word_weights = compute_zipf_weights(TOPIC_SIZE, 0.9, 1.5)
        subtopic_word_weights = compute_zipf_weights(TOPIC_SIZE, 0.7, 2)
        global_weights = (
            0.045 * compute_zipf_weights(len(WORDS["general"]), 0.6, 3),
            0.06 * np.outer(self._topic_weights, topic_word_weights).ravel(),
            0.12 * np.outer(self._subtopic_weights, subtopic_word_weights).ravel(),
        )
        sources = {
            GLOBAL: np.concatenate(global_weights),
            TOPIC: 0.18 * topic_word_weights,
            SUBTOPIC: 0.33 * subtopic_word_weights,
            SIBLING_SUBTOPICS: 0.11 * np.outer(self._location_weights, subtopic_word_weights).ravel(),
            LOCATION: 0.07 * compute_zipf_weights(_LOCATION_SIZE, 1),
            DATE: 0.025 * compute_zipf_weights(_DATE_SIZE, 0.7),
            PERSONAL: self._personal_weight * compute_zipf_weights(PERSONAL_TAG_COUNT, 0),
        }
        return build_sampling_table(list(sources.values()), 2**TAG_TABLE_BITS)
