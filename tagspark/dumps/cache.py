"""The parse cache: the records that let the next ingest parse only new and changed files."""

import hashlib
from collections.abc import Collection
from compression import zstd
from contextlib import suppress

import msgspec

from tagspark.config import Settings
from tagspark.dumps.discovery import Listing, get_version
from tagspark.dumps.profiles import ParseStats
from tagspark.storage.filesystem import local_path
from tagspark.storage.workspace import Artifact

RECORDS_DIRECTORY = "records"

_INDEX_NAME = "_index.zst"
_PARSER_VERSION = 6
"""Raise it when the same file would give other records or another profile."""


class CacheIndex(msgspec.Struct):
    settings_digest: str
    stats: dict[int, ParseStats] = {}
    """By source id."""
    forget_list: set[str] = set()
    forgotten_ids: set[str] = set()
    """The users of `forget_list`, under each of their ids and aliases."""
    checksums: dict[str, str] = {}
    """By the name of each file of records."""


def compute_fingerprint(listing: Listing, settings: Settings, forget: Collection[str] = ()) -> str | None:
    """Return a digest that changes whenever the photos may; None with a catalog table."""
    ids = [(source.id, source.argument_index, source.dump) for source in listing.sources]
    digest = _compute_digest(settings, ids, settings.ingest.max_bad_share, sorted(forget))
    return None if any(source.table_format == "table" for source in listing.sources) else digest


def _compute_digest(settings: Settings, *others: object) -> str:
    """Return a digest of `others`, and of everything besides a file's bytes that decides its records."""
    values = {key: value for key, value in settings.flat().items() if key.startswith(("ingest.", "tags."))}
    del values["ingest.max_bad_share"]
    return hashlib.sha256(ascii([_PARSER_VERSION, values, others]).encode()).hexdigest()[:32]


def load_index(artifact: Artifact | None, settings: Settings, forget: Collection[str]) -> CacheIndex:
    """Return the artifact's index; an empty one if its records are damaged, stale or lack a restored user."""
    with suppress(FileNotFoundError, zstd.ZstdError, msgspec.DecodeError):
        if artifact:
            content = zstd.decompress(artifact.files.read(artifact.path(RECORDS_DIRECTORY, _INDEX_NAME)))
            index = msgspec.msgpack.decode(content, type=CacheIndex)
            is_current = index.settings_digest == _compute_digest(settings) and index.forget_list <= {*forget}
            if is_current and index.checksums == compute_checksums(artifact, RECORDS_DIRECTORY):
                return index
    return CacheIndex(_compute_digest(settings))


def save_index(artifact: Artifact, index: CacheIndex) -> None:
    index.checksums = compute_checksums(artifact, RECORDS_DIRECTORY)
    content = zstd.compress(msgspec.msgpack.encode(index), None, {zstd.CompressionParameter.checksum_flag: 1})
    artifact.files.write(artifact.path(RECORDS_DIRECTORY, _INDEX_NAME), content)


def is_table_intact(photos: Artifact) -> bool:
    """Return whether a local photos table has the checksums in its manifest. HDFS and S3 verify their own."""
    expected = local_path(photos.directory) and photos.manifest.get("checksums")
    return not expected or expected == compute_checksums(photos, "photos")


def compute_checksums(artifact: Artifact, name: str) -> dict[str, str]:
    files = [each for each in artifact.files.walk(artifact.path(name)) if each.path.endswith(".parquet")]
    return {file.path.rpartition("/")[2]: get_version(file) for file in files}
