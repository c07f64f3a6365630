"""The work directory: immutable artifacts, and pointers to the current one of each kind.

    NAME/ID/manifest.json       an artifact; complete once it has its manifest
    pointers/NAME/NUMBER-ID     empty files; the highest NUMBER is current

A pointer moves by the creation of one empty file. That is atomic on local disks, HDFS and object stores
alike, where renaming and overwriting are not.
"""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from tagspark.errors import InputError
from tagspark.storage.filesystem import Files, Session, absolute, files_for, join, spark_uri
from tagspark.storage.paths import Location

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_MAX_POINTERS = 100
_MARKER = "tagspark-work.json"
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_POINTER = re.compile(rf"(\d+)-({_ID.pattern})")
_PRODUCERS = {"photos": "ingest DUMP...", "model": "build", "evaluation": "evaluate", "study": "study export"}
# The marker's temporary files, and entries that a file system or a tool creates in an empty directory.
_IGNORED_ENTRY = re.compile(
    rf"\.*{_MARKER}.*|\.[0-9a-f]+\.partial|lost\+found|denylist\.txt|\.(DS_Store|gitkeep|keep|snapshot)"
)


def new_id() -> str:
    """Return a unique id that sorts by creation time (UTC)."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond >> 4:04x}{secrets.token_hex(2)}"


def parse_id_time(artifact_id: str) -> float:
    """Return the Unix time, in seconds, at which `new_id` returned `artifact_id`."""
    date, time, suffix = artifact_id.split("-")
    return datetime.fromisoformat(f"{date}T{time}Z").timestamp() + (int(suffix[:4], 16) << 4) / 1e6


@dataclass(frozen=True)
class Artifact:
    """One output directory of a stage. `name` is its kind, such as "photos" or "model"."""

    name: str
    directory: str
    files: Files = field(compare=False, repr=False)
    manifest: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def id(self) -> str:
        return self.directory.rpartition("/")[2]

    def path(self, *parts: str) -> str:
        """Return a URI that both Spark and `files` accept. Pass it to `absolute` for display."""
        return join(spark_uri(self.directory), *parts)


@dataclass(frozen=True)
class Workspace:
    root: str
    files: Files
    before_writing: Callable[[], None] = lambda: None
    """Acquires the lock, or checks that it is still held."""
    uncommitted_pointers: dict[str, str] | None = None
    """If not None, `set_current` stores the artifact's id here, by name, and no other job sees it."""

    @classmethod
    def open(cls, path: Location, session: Session | None = None) -> Workspace:
        """Do no I/O: the first `begin` creates the directory."""
        if not str(path).strip():
            raise InputError("the work directory's name is empty; give --work a path")
        return cls(absolute(path), files_for(path, session))

    def path(self, *parts: str) -> str:
        return join(self.root, *parts)

    def exists(self) -> bool:
        """Return whether `root` is a work directory. Raises InputError if its format is newer."""
        if not self.files.exists(self.path(_MARKER)):
            return False
        if self.read(_MARKER).get("format", 0) > FORMAT_VERSION:
            raise InputError(f"{self.root} was written by a newer tagspark; upgrade this one")
        return True

    def create(self) -> None:
        """Make `root` a work directory, unless it is one. It must be missing or empty."""
        entries = [name for name in self.files.children(self.root) if not _IGNORED_ENTRY.fullmatch(name)]
        if self.exists():  # after the listing, since a concurrent job writes the marker before all else
            return
        if entries:
            raise InputError(
                f"{self.root} is not a tagspark work directory and contains {entries[0]!r}; "
                "give --work a new or empty directory"
            )
        if self.files.exists(self.root) and not self.files.is_directory(self.root):
            raise InputError(f"{self.root} is a file; give --work a directory")
        try:
            self.files.create_private_directory(self.root)
            self.write({"format": FORMAT_VERSION}, _MARKER)
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"cannot write to {self.root}: {error.strerror}; give another --work") from None

    def begin(self, name: str) -> Artifact:
        """Return a new artifact, which no reader sees before `commit`."""
        self.create()
        self.before_writing()
        return Artifact(name, self.path(name, new_id()), self.files)

    def write_manifest(self, artifact: Artifact, manifest: Mapping[str, Any]) -> Artifact:
        """Mark `artifact` as complete, without moving a pointer."""
        self.write(manifest, artifact.name, artifact.id, MANIFEST)
        return replace(artifact, manifest=json.loads(json.dumps(manifest)))

    def set_current(self, artifact: Artifact) -> None:
        """Point to a complete artifact, unless it is already the current one."""
        self.before_writing()
        if self.uncommitted_pointers is not None:
            self.uncommitted_pointers[artifact.name] = artifact.id
            return
        number, current_id = max(self._list_pointers(artifact.name), default=(0, ""))
        if current_id != artifact.id:
            self.files.write(self.path("pointers", artifact.name, f"{number + 1:08d}-{artifact.id}"), b"")

    def commit(self, artifact: Artifact, manifest: Mapping[str, Any]) -> Artifact:
        artifact = self.write_manifest(artifact, manifest)
        self.set_current(artifact)
        return artifact

    def history(self, name: str) -> list[str]:
        """Return the ids that the pointer has named, the current one last."""
        ids = [artifact_id for _, artifact_id in self._list_pointers(name)]
        uncommitted_id = (self.uncommitted_pointers or {}).get(name)
        return [*ids, uncommitted_id] if uncommitted_id else ids

    def ids(self, name: str, suffix: str = "") -> list[str]:
        """Return the ids under `name`, complete or not, oldest first. Other entries are not tagspark's."""
        children = (child.removesuffix(suffix) for child in self.files.children(self.path(name)))
        return [child for child in children if _ID.fullmatch(child)]

    def find(self, name: str, artifact_id: str) -> Artifact | None:
        """Return the artifact, or None if it is missing or incomplete."""
        try:
            manifest = self.read(name, artifact_id, MANIFEST)
        except FileNotFoundError:
            return None
        return Artifact(name, self.path(name, artifact_id), self.files, manifest)

    def find_newest(self, name: str) -> Artifact | None:
        """Return the last artifact that was completed, whether or not it became current."""
        return next(filter(None, (self.find(name, each) for each in reversed(self.ids(name)))), None)

    def latest(self, name: str) -> Artifact | None:
        """Return the current artifact, or None if there is none."""
        missing_id = None
        while self.exists() and (history := self.history(name)):
            if artifact := self.find(name, history[-1]):
                return artifact
            if history[-1] == missing_id:
                path = self.path(name, missing_id, MANIFEST)
                raise InputError(f"{path} is missing; {self._suggest_jobs(name)}")
            missing_id = history[-1]  # retry: a publish and a clean-up may have followed the listing
        return None

    def require(self, name: str) -> Artifact:
        """Return the current artifact, or raise an InputError that names the jobs to run."""
        if artifact := self.latest(name):
            return artifact
        missing_names = [name] if name == "photos" or self.history("photos") else ["photos", name]
        raise InputError(f"no {name} in {self.root}; {self._suggest_jobs(*missing_names)}")

    def remove(self, name: str, artifact_id: str) -> None:
        """Delete an artifact, manifest first, so that a partly deleted one is incomplete."""
        self.files.delete(self.path(name, artifact_id, MANIFEST))
        self.files.delete(self.path(name, artifact_id))

    def trim_history(self, name: str) -> None:
        """Delete the oldest pointers; all of them if the current artifact has been removed."""
        pointers = self._list_pointers(name)
        has_current = pointers and self.files.exists(self.path(name, pointers[-1][1]))
        for number, artifact_id in pointers[:-_MAX_POINTERS] if has_current else pointers:
            self.files.delete(self.path("pointers", name, f"{number:08d}-{artifact_id}"))

    def read(self, *parts: str) -> dict[str, Any]:
        try:
            document = json.loads(self.files.read(self.path(*parts)))
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise InputError(f"{self.path(*parts)} is damaged; restore it, or delete it and rerun its job")
        return document

    def write(self, document: Mapping[str, Any], *parts: str) -> None:
        self.files.write(self.path(*parts), json.dumps(document, indent=1).encode() + b"\n")

    def _list_pointers(self, name: str) -> list[tuple[int, str]]:
        matches = map(_POINTER.fullmatch, self.files.children(self.path("pointers", name)))
        return sorted((int(match[1]), match[2]) for match in matches if match)

    def _suggest_jobs(self, *names: str) -> str:
        jobs = (f"`tagspark {_PRODUCERS.get(name, name)} --work {self.root}`" for name in names)
        return "run " + ", then ".join(jobs)
