"""`fetch`: copy the published model, the forget list and the denylist to the machine that serves them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tagspark.config.operations import Refresh
from tagspark.errors import InputError
from tagspark.runs.integrity import verify_model
from tagspark.runs.job import Job, Outcome
from tagspark.spark.session import LazySession
from tagspark.storage.denylist import copy_denylist
from tagspark.storage.filesystem import local_path
from tagspark.storage.forget import extend_forget_list, read_forgotten_users
from tagspark.storage.locks import lock_workspace
from tagspark.storage.paths import Location
from tagspark.storage.readers import get_leased_ids, lease_current
from tagspark.storage.workspace import MANIFEST, Artifact, Workspace


def fetch_model(work: Location, directory: Location) -> Path:
    """Make the local `directory` serve the model published in `work`; return it for `Suggester.open`.

    Spark starts only if `work` is a URI. A model that is already there is not copied again.
    """
    with LazySession("tagspark fetch") as session:
        model = _fetch(Workspace.open(work, session), directory, Refresh().lease_seconds)
    return Path(model.directory).parents[1]


def run(job: Job, directory: str) -> Outcome:
    model = _fetch(job.workspace, directory, job.settings.refresh.lease_seconds)
    return Outcome({"model": model.directory}, f"Model: {model.directory}\nServe it with --work {directory}")


def _fetch(source: Workspace, directory: Location, lease_seconds: float) -> Artifact:
    if not local_path(directory):
        raise InputError(f"{directory} is not on this machine; name a local directory to fetch into")
    with (
        lease_current(source, "model", lease_seconds) as published,
        lock_workspace(Workspace.open(directory), "fetch", lease_seconds) as target,
    ):
        if target.ids("photos"):
            raise InputError(f"{target.root} is a work directory that builds models of its own; name another")
        target.create()
        target.before_writing()
        if user_ids := read_forgotten_users(source):
            extend_forget_list(target, user_ids)
        copy_denylist(source, target)
        model = _find_intact_copy(target, published) or _download_model(target, published)
        target.set_current(model)
        # Open Suggesters keep their mapped files, and the source keeps the models for a rollback.
        for model_id in set(target.ids("model")) - {model.id} - get_leased_ids(target):
            target.remove("model", model_id)
        target.trim_history("model")
    return model


def _find_intact_copy(target: Workspace, published: Artifact) -> Artifact | None:
    with suppress(InputError):
        if model := target.find("model", published.id):
            verify_model(model)
            return model
    return None


def _download_model(target: Workspace, published: Artifact) -> Artifact:
    verify_model(published)  # this also rejects a file name that is a path
    model = replace(published, directory=target.path("model", published.id), files=target.files)
    target.remove("model", model.id)
    Path(model.directory).mkdir(parents=True)
    for name in published.manifest["files"]:
        published.files.download(published.path(name), Path(model.directory, name))
    target.files.write(model.path(MANIFEST), published.files.read(published.path(MANIFEST)))
    verify_model(model)
    return model
