"""A model's manifest, the names of its files, and the checksums that guard both."""

import json
from collections.abc import Buffer, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from tagspark.config import Settings
from tagspark.errors import InputError
from tagspark.storage.filesystem import Files, join
lazy from tagspark.model.migrations import migrate_manifest

FORMAT_VERSION = 4

type Space = Literal["users", "groups"]

MANIFEST_FILE = "manifest.json"
VOCABULARY_FILE = "vocabulary.arrows"
COOCCURRENCE_FILE = "cooccurrence.arrows"
CONTEXT_FILE = "context.arrows"
RANKER_FILE = "ranker.arrows"
IDF_FILE = "{space}.idf.arrows"
CONCEPTS_FILE = "{space}.{tf}.concepts.arrows"
PROFILES_FILE = "profiles.{shard:05}.arrows"
PHOTOS_FILE = "photos.{shard:05}.arrows"
POOLS_FILE = "{space}.pools.{shard:05}.arrows"
VECTORS_FILE = "{space}.{tf}.vectors.{shard:05}.arrows"

_MAX_SAMPLED_BYTES = 256 << 20

# The settings that the stored arrays depend on, and those that a query may override.
_FIXED_SECTIONS = ("tags", "vocabulary", "vectors", "svd")
_QUERY_SECTIONS = ("neighbours", "concept", "blend")


class FileChecksum(Struct, frozen=True):
    byte_count: int = field(name="bytes")
    xxh3: str


class MatrixShape(Struct, frozen=True):
    """Describes the matrix A of one space."""

    entity_count: int = field(name="entities")
    tag_count: int = field(name="tags")
    nonzero_count: int = field(name="nonzeros")
    mean_length: float
    """The mean sum of an entity's term frequencies, for BM25."""


class CalibrationBin(Struct, frozen=True):
    predicted: float
    observed: float
    count: int


class BlendCurve(Struct, frozen=True):
    weights: list[float]
    """The grid of λ."""
    precision: list[list[float]]
    """For each λ, P@1 to P@20."""


class RankerSummary(Struct, frozen=True, omit_defaults=True):
    """How `ranked` was tuned. Empty in a model without it."""

    active_scorer: str | None = field(name="serves", default=None)
    """`ranked` for the MLP, or `retrieval` for its fallback."""
    notes: list[str] | None = None
    validation_precision: dict[str, float] = field(name="validation", default_factory=dict)
    training_query_count: int | None = field(name="queries", default=None)
    platt_parameters: tuple[float, float] = field(name="scale", default=(1.0, 0.0))
    calibration: list[CalibrationBin] | None = None
    feature_names: list[str] = []
    """What the MLP reads, in order. Empty before format 4."""


class Manifest(Struct, kw_only=True, forbid_unknown_fields=True):
    format: int
    settings: dict[str, Any]
    systems: list[str]
    shard_count: int = field(name="shards")
    """Of pools and vectors."""
    profile_shard_count: int = field(name="profile_shards")
    user_count: int = field(name="users")
    tag_count: int = field(name="vocabulary")
    alpha: float | str
    spaces: dict[Space, MatrixShape]
    blend_weights: dict[str, float]
    ranker: RankerSummary = field(name="ranked")
    files: dict[str, FileChecksum]
    """A shard without entities has no file."""
    photos_id: str | None = field(name="photos", default=None)

    def to_document(self) -> dict[str, Any]:
        """Return the content of manifest.json, with its own checksum."""
        document = json.loads(msgspec.json.encode(self))
        return document | {"checksum": _hash_document(document)}

    def list_sampled_files(self) -> dict[int, list[str]]:
        """Return the files of the first profile shards, by shard. Users are hashed, so these are a sample."""
        files: dict[int, list[str]] = {}
        byte_count = 0
        while len(files) < self.profile_shard_count and byte_count < _MAX_SAMPLED_BYTES:
            names = (template.format(shard=len(files)) for template in (PROFILES_FILE, PHOTOS_FILE))
            files[len(files)] = stored = [name for name in names if name in self.files]
            byte_count += sum(self.files[name].byte_count for name in stored)
        return files

    def get_settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Return the settings for queries: the model's own, with the `overrides` that can still apply."""
        sections = _FIXED_SECTIONS + _QUERY_SECTIONS
        stored = {key: value for key, value in self.settings.items() if key.split(".")[0] in sections}
        settings = Settings().with_overrides(stored).with_overrides(overrides)
        return settings.holding(stored, _FIXED_SECTIONS, "model", overrides)


class DamagedModelError(InputError):
    @classmethod
    def for_file(cls, name: str, directory: str) -> DamagedModelError:
        return cls(f"{name} of the model in {directory} is missing or damaged; roll back or build again")


def parse_manifest(content: bytes, directory: str) -> Manifest:
    """Return the manifest of any released format. Raises `InputError` if it is damaged or newer."""
    try:
        document = dict(json.loads(content))
        checksum, version = document.pop("checksum", None), int(document["format"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"the model in {directory} has format {version}, and this tagspark reads up to "
                f"{FORMAT_VERSION}; upgrade tagspark"
            )
        if (checksum or version >= 3) and checksum != _hash_document(document):
            raise ValueError("checksum mismatch")
        return msgspec.convert(
            document if version == FORMAT_VERSION else migrate_manifest(document), Manifest
        )
    except ValueError, KeyError, TypeError, msgspec.ValidationError:
        raise DamagedModelError.for_file(MANIFEST_FILE, directory) from None


def read_manifest(files: Files, directory: str) -> Manifest:
    """Return a model's manifest, after checking that each file is in `directory` and has its size."""
    try:
        manifest = parse_manifest(files.read(join(directory, MANIFEST_FILE)), directory)
    except FileNotFoundError:
        raise DamagedModelError.for_file(MANIFEST_FILE, directory) from None
    sizes = {file.path.rpartition("/")[2]: file.size for file in files.walk(directory)}
    for name, checksum in manifest.files.items():
        if sizes.get(name) != checksum.byte_count:
            raise DamagedModelError.for_file(name, directory)
    return manifest


def compute_checksum(content: Buffer) -> FileChecksum:
    return FileChecksum(memoryview(content).nbytes, xxh3_64_hexdigest(content))  # type: ignore[arg-type]


def _hash_document(document: Mapping[str, Any]) -> str:
    return xxh3_64_hexdigest(json.dumps(document, sort_keys=True).encode())
