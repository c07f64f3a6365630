from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagspark.cleaning import clean_tag
from tagspark.errors import InputError
from tagspark.storage.denylist import DENYLIST_FILE, compile_denylist, read_denylist
from tagspark.storage.workspace import Workspace


def test_reading_skips_a_bom_blank_lines_and_comments(tmp_path):
    workspace = Workspace.open(tmp_path)
    assert read_denylist(workspace) == ()
    (tmp_path / DENYLIST_FILE).write_bytes("\ufeff# brands\r\n New York \r\n\r\n#\nc#\r#sale\n*é*".encode())
    assert read_denylist(workspace) == ("New York", "c#", "#sale", "*é*")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_rejected(tmp_path, encoding):
    (tmp_path / DENYLIST_FILE).write_text("café", encoding)
    with pytest.raises(InputError, match=r"denylist\.txt is not UTF-8"):
        read_denylist(Workspace.open(tmp_path))


@pytest.mark.parametrize(
    ("line", "cleaning", "denied", "allowed"),
    [
        ("New York", "flickr", "new-york", "New York City"),
        ("*Spam*", "flickr", "Buy spam now", "spa"),
        ("New Y*", "flickr", "New Year", "anewyear"),
        ("IMG_[0-9]???", "flickr", "IMG_2041", "IMG_204"),
        ("[!A-C]at", "flickr", "hat", "cat"),
        ("[sold", "flickr", "sold", "s"),
        ("Cafe\u0301*", "flickr", "Cafés", "cafes"),
        ("ΚΟΣ*", "flickr", "ΚΟΣΜΟΣ", "ΚΟΡΗ"),
        ("İzmir*", "flickr", "izmir2020", "mir"),
        ("?", "flickr", "a", "ab"),
        ("C#", "plain", "c#", "c"),
        ("New *", "plain", "new york", "newt"),
        ("$*", "plain", "$5", "5"),
        ("[[]sold]", "plain", "[sold]", "s"),
    ],
)
def test_a_line_is_cleaned_except_for_its_wildcards(line, cleaning, denied, allowed):
    is_denied = compile_denylist([line], cleaning)
    assert is_denied(clean_tag(denied, cleaning))
    assert not is_denied(clean_tag(allowed, cleaning))


def test_a_glob_whose_text_is_removed_by_cleaning_denies_nothing():
    assert not compile_denylist(["$*", "*🔥*", "#*", "!!!"], "flickr")("beach")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab*?[]!", min_size=1, max_size=5), max_size=4), st.text("ab[!", min_size=1))
def test_the_index_agrees_with_trying_every_glob(globs, tag):
    assert compile_denylist(globs, "plain")(tag) == any(fnmatchcase(tag, glob) for glob in globs)


def test_fetch_follows_the_source_list_and_keeps_the_lines_of_the_copy(deployment, tmp_path):
    source_path, copy_path = Path(deployment.workspace.path(DENYLIST_FILE)), tmp_path / "copy" / DENYLIST_FILE

    def fetch_denylist():
        deployment.run("fetch", copy_path.parent)
        return read_denylist(Workspace.open(copy_path.parent))

    deployment.publish()
    assert fetch_denylist() == ()
    assert not copy_path.exists()
    source_path.write_text("spam*\nsea")
    assert fetch_denylist() == ("spam*", "sea")
    copy_path.write_text(f"before\n{copy_path.read_text()}# a comment\nafter", newline="\r\n")
    source_path.write_text("spam*\neggs")
    deployment.publish("--set", "refresh.keep=1")
    assert fetch_denylist() == ("spam*", "eggs", "before", "after")
    source_path.unlink()
    fetch_denylist()
    assert copy_path.read_text() == "before\n# a comment\nafter\n"
