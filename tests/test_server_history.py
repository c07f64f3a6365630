"""Which saved photos count, and when they are erased. The application runs in this process."""

import time
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from tagspark import Suggester
from tagspark.model.manifest import read_manifest
from tagspark.server.app import create_app
from tagspark.server.service import ServerOptions, Service
from tagspark.storage.recent import RecentPhotoStore
from tagspark.storage.workspace import Workspace, new_id
from tests.corpora import make_photo
from tests.serving import PHOTOS, build_model, publish_model

DUMPED_PHOTO = make_photo("dee", ["x", "dumped"], photo_id="1")


@pytest.fixture
def service(tmp_path):
    publish_model(tmp_path)
    with closing(Service(ServerOptions(str(tmp_path), {}, 3600, "token"))) as service:
        yield service


def suggest_tags(service, user, tags):
    return {each.tag for each in service.suggest(user, [], None, tags=tags, system="profile", top=1000)}


def test_an_entry_counts_until_the_published_model_has_the_photo(service, tmp_path):
    def switch_to(model):
        Workspace.open(tmp_path).set_current(model)
        service.reload()
        return suggest_tags(service, "dee", ["x"])

    service.write_photo("dee", "1", {"tags": ["x", "saved"]})
    without_photo, with_photo = build_model(tmp_path), build_model(tmp_path, [*PHOTOS, DUMPED_PHOTO])
    assert switch_to(with_photo) == {"dumped"}
    assert switch_to(without_photo) == {"saved"}
    assert switch_to(with_photo) == {"dumped"}
    service.write_photo("dee", "1", {"tags": ["x", "edited"]})
    assert suggest_tags(service, "dee", ["x"]) == {"edited"}
    service.write_photo("dee", "1", None)
    assert suggest_tags(service, "dee", ["x"]) == set()
    assert switch_to(build_model(tmp_path, [*PHOTOS, DUMPED_PHOTO])) == set()


def test_an_edit_between_ingest_and_build_still_counts(service, tmp_path):
    photos_id = new_id()
    service.write_photo("dee", "1", {"tags": ["x", "edited"]})
    model = build_model(tmp_path, [*PHOTOS, DUMPED_PHOTO])
    manifest = read_manifest(model.files, model.directory)
    manifest.photos_id = photos_id
    Workspace.open(tmp_path).commit(model, manifest.to_document())
    service.reload()
    assert service.suggester.model_id == model.id
    assert suggest_tags(service, "dee", ["x"]) == {"edited"}


def test_the_denylist_binds_saved_photos(service, tmp_path):
    service.write_photo("dee", "1", {"tags": ["x", "allowed", "banned"]})
    (tmp_path / "denylist.txt").write_text("ban*")
    service.reload()
    assert suggest_tags(service, "dee", ["x"]) == {"allowed"}


def test_only_the_newest_200_entries_count(service):
    for index in [*range(201), 0]:
        service.write_photo("dee", str(index), {"tags": ["x", f"tag{index}"]})
    assert suggest_tags(service, "dee", ["x"]) == {f"tag{index}" for index in range(201) if index != 1}


def test_an_expired_entry_is_erased(service, tmp_path, monkeypatch):
    service.write_photo("dee", "new", {"tags": ["keptphoto"]})
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time(): now - 3601)  # noqa: B008
        service.write_photo("dee", "old", {"tags": ["expiredphoto"]})
    service.reload()
    content = b"".join(path.read_bytes() for path in tmp_path.glob("recent.sqlite*"))
    assert b"keptphoto" in content and b"expiredphoto" not in content


def test_a_job_applies_an_edited_forget_list_to_the_store(deployment):
    deployment.publish()
    with closing(RecentPhotoStore(deployment.workspace.root)) as store:
        for user in "user1", "user2":
            store.write_photo(user, "1", {"tags": ["x"]})
        deployment.workspace.files.write(deployment.workspace.path("forget.txt"), b"user1")
        deployment.publish()
        assert [len(store.read_photos(user, 0, 10)) for user in ("user1", "user2")] == [0, 1]


def test_a_damaged_store_fails_forget_but_no_publish(deployment):
    deployment.publish()
    deployment.workspace.files.write(deployment.workspace.path("recent.sqlite"), b"damaged" * 100)
    assert "recent.sqlite" in deployment.run("forget", "user1", exit_code=1)["error"]
    deployment.publish()
    assert "user1" not in deployment.get_served_users() and "not erased" in deployment.stderr


def test_a_bug_is_logged_without_user_data(service, monkeypatch, caplog):
    monkeypatch.setattr(Suggester, "suggest", lambda _, user, **arguments: {}[user])
    client = TestClient(create_app(service, "token"), headers={"Authorization": "Bearer token"})
    assert client.post("/v1/suggest", json={"user": "secret"}).status_code == 500
    assert "KeyError" in caplog.text and "secret" not in caplog.text
