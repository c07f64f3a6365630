"""Running an ingest without Spark, and writing photos in each format that it reads."""

import csv
import io
import json
import zipfile
from dataclasses import dataclass
from urllib.parse import quote_plus
from xml.sax.saxutils import quoteattr

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tagspark.config import Settings
from tagspark.dumps.discovery import list_sources
from tagspark.dumps.ingest import Ingestion
from tagspark.dumps.records import parse_ddl
from tagspark.schemas import PHOTOS
from tagspark.storage.filesystem import absolute
from tagspark.storage.workspace import Artifact, Workspace

COUNTS = ("read", "kept", "merged", "untagged", "quarantined")


@dataclass
class Ingested:
    stage: Artifact

    def __getitem__(self, key):
        return self.stage.manifest[key]

    @property
    def counts(self):
        return tuple(self[name] for name in COUNTS)

    @property
    def rows(self):
        """The tagged photos."""
        return [row for row in self.all_rows if row["tags"]]

    @property
    def all_rows(self):
        schema = parse_ddl(PHOTOS)
        rows = pq.read_table(absolute(self.stage.path("photos")), schema=schema).to_pylist()
        return sorted(rows, key=lambda row: (row["photo_id"], row["user_id"]))

    def column(self, name):
        return {row["photo_id"]: row[name] for row in self.rows}

    @property
    def quarantine(self):
        rows = pq.read_table(absolute(self.stage.path("quarantine"))).to_pylist()
        return sorted((row["file"].rpartition("/")[2], row["position"], row["reason"]) for row in rows)


def fail_on_spark():
    raise AssertionError("this ingest should need no Spark")


def run_ingest(directory, *dumps, session=fail_on_spark, forget=(), **overrides):
    """Settings are keywords: `tag_separator=","`, `columns_tags="x"`, `clean="plain"`."""
    keys = {
        name: "tags.clean" if name == "clean" else f"ingest.{name.replace('columns_', 'columns.')}"
        for name in overrides
    }
    settings = Settings().with_overrides({keys[name]: value for name, value in overrides.items()})
    work = Workspace.open(directory / "work")
    previous, stage = work.latest("photos"), work.begin("photos")
    manifest = Ingestion(list_sources(dumps, session, work.root), settings, stage, session).run(
        previous, forget
    )
    assert manifest["read"] == sum(manifest[name] for name in COUNTS[1:])
    return Ingested(work.commit(stage, manifest))


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def photo(photo_id, user="ana", tags=("sea",), **more):
    return {"photo_id": photo_id, "user_id": user, "tags": list(tags), **more}


def jsonl(photos):
    return "".join(json.dumps(each) + "\n" for each in photos).encode()


def parquet(photos, **options):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(photos), sink, write_page_checksum=True, **options)
    return sink.getvalue()


def delimited(photos, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(photos[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(photos)
    return text.getvalue().encode()


def pandas_csv(photos):
    return pd.DataFrame(photos).to_csv().encode()


def tag_rows(photos):
    rest = [{key: value for key, value in each.items() if key != "tags"} for each in photos]
    return delimited(
        [row | {"tag": tag} for row, each in zip(rest, photos, strict=True) for tag in each["tags"] or [""]]
    )


def yfcc(photos, wide=True):
    lines = []
    for number, each in enumerate(photos):
        fields = [
            each["photo_id"],
            each["user_id"],
            "name",
            "2012-02-16 09:56:37.0",
            each.get("posted_at", ""),
        ]
        fields += ["", 'A+"title', "", ",".join(map(quote_plus, each["tags"])), *[""] * 13, "0"]
        lines.append("\t".join(map(str, [number, fields[0], "af0c", *fields[1:]] if wide else fields)) + "\n")
    return "".join(lines).encode()


def info_json(each):
    return {
        "stat": "ok",
        "photo": {
            "id": each["photo_id"],
            "owner": {"nsid": each["user_id"], "path_alias": each.get("alias")},
            "visibility": {"ispublic": int(each.get("public", True)), "isfriend": 0, "isfamily": 0},
            "dates": {"posted": str(each.get("posted_at", "")), "lastupdate": each.get("updated_at")},
            "tags": {"tag": [{"id": "1-2", "raw": tag, "_content": "x"} for tag in each["tags"]]},
        },
    }


def info_xml(each):
    tags = "".join(f"<tag id='1-2' raw={quoteattr(tag)}>x</tag>" for tag in each["tags"])
    return (
        f"<?xml version='1.0' encoding='utf-8' ?>\n<rsp stat='ok'><photo id='{each['photo_id']}'>"
        f"<owner nsid='{each['user_id']}'/><visibility ispublic='{int(each['public'])}'/>"
        f"<dates posted='{each['posted_at']}'/><tags>{tags}</tags></photo></rsp>"
    )


def search_reply(photos, **extras):
    listed = [
        {"id": each["photo_id"], "owner": each["user_id"], "ispublic": 1, "tags": " ".join(each["tags"])}
        | extras
        for each in photos
    ]
    return json.dumps({"photos": {"page": 1, "perpage": 100, "photo": listed}, "stat": "ok"})


def exported(each):
    return json.dumps(
        {
            "id": each["photo_id"],
            "date_imported": str(pd.Timestamp(each.get("posted_at", 1e9), unit="s")),
            "photopage": f"https://www.flickr.com/photos/{each['user_id']}/{each['photo_id']}/",
            "tags": [{"tag": tag, "user": "someone"} for tag in each["tags"]],
            "groups": [{"id": group, "name": "A group"} for group in each.get("groups", [])],
            "privacy": "public" if each.get("public", True) else "friend & family",
        },
        indent=4,
    )


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return sink.getvalue()


def export_zip(photos):
    return zipped({f"photo_{each['photo_id']}.json": exported(each) for each in photos})
