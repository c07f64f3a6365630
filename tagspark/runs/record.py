"""Run records: `runs/ID.json`, which outlive their models. Field names are the stored JSON keys."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from tagspark.errors import InputError
from tagspark.storage.workspace import Artifact, Workspace, new_id

_CUTOFF = 5
_PROTOCOL_KEYS = ("evaluate.protocol", "evaluate.min_tags", "evaluate.given", "evaluate.pick")


class Counts(Struct, frozen=True):
    read: int
    kept: int
    quarantined: int
    users: int


class PhotosManifest(Counts, frozen=True):
    """The part of a photos table's manifest that the workflows read."""

    private: int
    fingerprint: str | None
    forgotten: list[str] = []
    privacy_columns: list[str] | None = None
    """None if the manifest does not record them."""

    @classmethod
    def from_artifact(cls, photos: Artifact) -> PhotosManifest:
        return msgspec.convert(photos.manifest, cls)

    @property
    def counts(self) -> Counts:
        return Counts(self.read, self.kept, self.quarantined, self.users)


class Quality(Struct, frozen=True):
    """P@5 on held-out queries, by system."""

    system: str
    """The system that the gate compares: `ranked`, or else the best."""
    queries: int
    precision: dict[str, float]
    standard_error: dict[str, float]
    protocol: dict[str, Any]
    """The settings that two measurements must share to be comparable."""

    @classmethod
    def from_evaluation(cls, evaluation: Artifact, built_systems: Sequence[str]) -> Quality:
        """Keep `built_systems`, or all systems if none of them was evaluated."""
        result, settings = evaluation.manifest["result"], evaluation.manifest["settings"]
        systems = {name: result["systems"][name] for name in built_systems if name in result["systems"]}
        systems = systems or result["systems"]
        precision = {name: scores["precision"][_CUTOFF - 1] for name, scores in systems.items()}
        errors = {
            name: scores["standard_error"]["precision"][_CUTOFF - 1] for name, scores in systems.items()
        }
        return cls(
            system="ranked" if "ranked" in systems else max(precision, key=precision.__getitem__),
            queries=result["queries"],
            precision=precision,
            standard_error={name: error or 0.0 for name, error in errors.items()},
            protocol={key: settings[key] for key in _PROTOCOL_KEYS}
            | ({} if settings.get("evaluate.context", True) else {"evaluate.context": False}),
        )


class Run(Struct, kw_only=True):
    id: str = field(default_factory=new_id)
    job: Literal["refresh", "build"]
    status: Literal["started", "failed", "refused", "passed", "forced"] = "started"
    key: str | None = None
    """A hash of the dumps, settings and model format: runs with equal keys would build the same model."""
    overrides: dict[str, Any] | None = None
    """The settings that the user gave and that affect the model; None if they were not recorded."""
    artifact_ids: dict[str, str] = field(default_factory=dict, name="stages")
    seconds: dict[str, float] = {}
    counts: Counts | None = None
    quality: Quality | None = None
    reasons: list[str] = []
    """The gate's failures, or the error of a failed run."""
    forgotten_hashes: list[str] = field(default_factory=list, name="forgotten")
    """`hash_user_id` of each user whom the run excluded."""
    clean_since: str = ""
    """Artifacts with a smaller id may contain one of those users."""

    @property
    def model_id(self) -> str | None:
        return self.artifact_ids.get("model")

    def save(self, workspace: Workspace) -> None:
        workspace.write(msgspec.to_builtins(self), "runs", f"{self.id}.json")

    def find_artifact(self, workspace: Workspace, name: str) -> Artifact | None:
        return workspace.find(name, self.artifact_ids[name]) if name in self.artifact_ids else None


def hash_user_id(user_id: str) -> str:
    return hashlib.sha256(user_id.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class History:
    runs: list[Run]
    """Oldest first."""
    model_ids: list[str]
    """The model pointer's history, the current id last."""

    @classmethod
    def read(cls, workspace: Workspace) -> History:
        if not workspace.exists():
            return cls([], [])
        runs = [_read_run(workspace, run_id) for run_id in workspace.ids("runs", ".json")]
        return cls([run for run in runs if run], workspace.history("model"))

    @property
    def published_run(self) -> Run | None:
        return self.find_run(self.model_ids[-1]) if self.model_ids else None

    @property
    def rolled_back_run(self) -> Run | None:
        """The newest finished run, if a rollback has replaced its model."""
        newest = next(filter(self.is_finished, reversed(self.runs)), None)
        return newest if newest and newest.model_id != self.model_ids[-1] else None

    @property
    def resumable_run(self) -> Run | None:
        """The newest `refresh` that has artifacts, unless it or a later run finished."""
        for run in reversed(self.runs):
            if self.is_finished(run):
                break
            if run.job == "refresh" and run.artifact_ids:
                return run
        return None

    def is_finished(self, run: Run) -> bool:
        """Go by the pointer, not by `run.status`: a run may be killed between the two writes."""
        return run.model_id in self.model_ids

    def find_run(self, model_id: str) -> Run | None:
        return next((run for run in reversed(self.runs) if run.model_id == model_id), None)

    def get_baseline_runs(self, limit: int) -> list[Run]:
        """Return the published run and its predecessors, newest first, at most `limit`.

        The list omits runs that were rolled back, and ends with the newest forced run.
        """
        lineage: list[str] = []
        for model_id in self.model_ids:
            lineage = [*(earlier_id for earlier_id in lineage if earlier_id < model_id), model_id]
        runs = []
        for run in filter(None, map(self.find_run, reversed(lineage[-limit:]))):
            runs.append(run)
            if run.status == "forced":
                break
        return runs


def _read_run(workspace: Workspace, run_id: str) -> Run | None:
    path = workspace.path("runs", f"{run_id}.json")
    try:
        content = workspace.files.read(path)
        return msgspec.json.decode(content, type=Run) if content else None  # empty after a crash on HDFS
    except FileNotFoundError:
        return None
    except msgspec.MsgspecError:
        raise InputError(f"{path} is damaged; restore it or delete it") from None
