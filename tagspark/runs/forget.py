"""`forget`: add users to the forget list, which every job applies, and erase their stored data."""

import logging
from collections.abc import Sequence

from msgspec import Struct, field

from tagspark.dumps.ingest import add_aliases
from tagspark.errors import InputError
from tagspark.runs.job import Job, Outcome
from tagspark.runs.photo_tables import find_users
from tagspark.runs.study_purge import purge_studies
from tagspark.storage.forget import FORGET_FILE, expand_user_ids, extend_forget_list, read_forget_list
from tagspark.storage.recent import purge_recent_photos

logger = logging.getLogger(__name__)


class ForgetResult(Struct):
    list_path: str = field(name="list")
    user_count: int = field(name="users")
    unmatched: list[str]


def run(job: Job, users: Sequence[str]) -> Outcome[ForgetResult]:
    workspace, user_ids = job.workspace, [user.strip() for user in users]
    if not workspace.exists():
        raise InputError(f"{workspace.root} is not a work directory; give the --work that `refresh` uses")
    for user_id in user_ids:
        if len(user_id.splitlines()) != 1:
            raise InputError(f"{user_id!r} is not a user id; give one id per argument")
    extend_forget_list(workspace, user_ids)

    # For each entry of the list, the ids under which a table may store that user.
    stored_ids = {user_id: set(expand_user_ids([user_id])) for user_id in read_forget_list(workspace)}
    if newest_photos := workspace.find_newest("photos"):
        stored_ids = add_aliases(stored_ids, newest_photos, job.settings, job.session)
    tables = list(filter(None, (workspace.find("photos", each) for each in workspace.ids("photos"))))
    candidate_ids = set().union(*stored_ids.values())
    owner_ids = set().union(*(find_users(job, photos, candidate_ids) for photos in tables))
    listed_ids = extend_forget_list(workspace, owner_ids - expand_user_ids(stored_ids))
    purge_studies(workspace, delete_unattributed=bool(owner_ids))
    purge_recent_photos(workspace)

    unmatched_ids = [user_id for user_id in user_ids if tables and not stored_ids[user_id] & owner_ids]
    for user_id in unmatched_ids:
        logger.warning(f"{user_id!r} matches no user in the photos; it stays on the list for later dumps")
    path = workspace.path(FORGET_FILE)
    return Outcome(
        ForgetResult(path, len(listed_ids), unmatched_ids),
        f"Users in {path}: {len(listed_ids):,}. No job serves them; the next publish deletes their data.",
    )
