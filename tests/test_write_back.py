"""The round trip through ExifTool: list, ingest, suggest, import, list."""

import json
import shutil
import subprocess

import pytest
from ingesting import run_ingest, write_file
from PIL import Image

from tagspark.inference.output import write_suggestions

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed")

LABELS = ["New York, NY", "café", '"=1+1\\', "base64:YWJj"]


def run_exiftool(directory, *arguments):
    return subprocess.run(["exiftool", *arguments], cwd=directory, check=True, capture_output=True).stdout


def test_exiftool_adds_the_suggestions_and_keeps_all_keywords(tmp_path, spark):
    (library := tmp_path / "my library").mkdir()
    for name in ("tagged", "é untagged", "raw"):
        Image.new("RGB", (4, 4)).save(library / f"{name}.jpg")
    keywords = ["-Subject=sea", "-Subject=Ana", "-HierarchicalSubject=People|Ana", "-IPTC:Keywords=old"]
    run_exiftool(library, "-overwrite_original", *keywords, "tagged.jpg")
    run_exiftool(library, "-Subject=fog", "-o", "raw.jpg.xmp", "raw.jpg")
    raw_image = (library / "raw.jpg").read_bytes()
    listing = write_file(tmp_path, "photos.json", run_exiftool(tmp_path, "-json", "-r", "my library"))

    photos = [
        row for row in run_ingest(tmp_path, listing).all_rows if not row["photo_id"].endswith("raw.jpg")
    ]
    rows = [
        (str(index), photo["user_id"], photo["photo_id"], rank, label)
        for index, photo in enumerate([*photos, {"user_id": "me", "photo_id": "*"}])
        for rank, label in reversed(list(enumerate(LABELS, 1)))
    ]
    batch = spark.createDataFrame(
        rows, "query_id string, user_id string, photo_id string, rank int, label string"
    )
    out = tmp_path / "keywords.exiftool.json"
    assert write_suggestions([batch], str(out), None, lambda: spark) == len(rows)
    assert len(json.loads(out.read_text())) == len(photos) == 3

    run_exiftool(tmp_path, f"-json+={out}", "-r", "my library")
    files = {each["FileName"]: each for each in json.loads(run_exiftool(library, "-json", "."))}
    assert files["tagged.jpg"]["Subject"] == ["sea", "Ana", *LABELS]
    assert (files["tagged.jpg"]["HierarchicalSubject"], files["tagged.jpg"]["Keywords"]) == (
        "People|Ana",
        "old",
    )
    assert files["é untagged.jpg"]["Subject"] == LABELS
    assert files["raw.jpg.xmp"]["Subject"] == ["fog", *LABELS]
    assert (library / "raw.jpg").read_bytes() == raw_image


def test_recommend_restores_the_keywords_of_an_untagged_image(tmp_path, cli, spark):
    (library := tmp_path / "library").mkdir()
    for minute in range(4):
        Image.new("RGB", (4, 4)).save(library / f"{minute}.jpg")
        fields = [f"-DateTimeOriginal=2026:01:01 10:0{minute}:00", *["-Subject=New York"] * (minute != 2)]
        run_exiftool(library, "-overwrite_original", *fields, f"{minute}.jpg")
    listing = write_file(tmp_path, "photos.json", run_exiftool(tmp_path, "-json", "library"))
    out = tmp_path / "keywords.exiftool.json"
    for job in (
        ["ingest", listing],
        ["build", "--set=build.systems=ranked"],
        ["recommend", "--top=1", "--out", out],
    ):
        assert cli(*job, "--work", tmp_path / "work").exit_code == 0
    run_exiftool(tmp_path, f"-json+={out}", "library")
    assert json.loads(run_exiftool(library, "-json", "2.jpg"))[0]["Subject"] == "New York"
