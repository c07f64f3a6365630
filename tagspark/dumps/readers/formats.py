"""Detecting a file's format from its first bytes and its name."""

import json
import re
from functools import lru_cache

import numpy as np

from tagspark.dumps import limits
from tagspark.errors import InputError

HEAD_BYTES = 256 * 1024
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
TABLE_SUFFIXES = ("csv", "tsv", "jsonl", "ndjson", "parquet")
UNSUPPORTED_FORMATS = {
    "xmp": "it is an XMP sidecar; ingest the listing from `exiftool -json -r -ext xmp DIR > photos.json`",
    "numbers": "it is a Numbers document; export it as xlsx or CSV",
    **dict.fromkeys(("7z", "rar", "snappy", "lz4", "deflate"), "it is packed in another way; unpack it"),
    **dict.fromkeys(("sql", "sqlite", "sqlite3", "db"), "it is a database; export its table as CSV"),
    **dict.fromkeys(("orc", "avro", "feather", "arrow", "pkl", "pickle", "rds"), "save it as Parquet"),
}
"""Advice by suffix, for formats that may hold photos."""

_JSONP_PREFIX = re.compile(rb"\s*jsonFlickr(Api|Feed)\(")
_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


@lru_cache(maxsize=8)
def get_suffix(name: str) -> str:
    _, dot, suffix = COMPRESSION_SUFFIX.sub("", name.rpartition("/")[2]).rpartition(".")
    return suffix.lower() if dot else ""


def detect_binary_format(head: bytes, name: str) -> str:
    """Return parquet, workbook, zip, tar or unsupported; "" for text."""
    suffix, is_zip = get_suffix(name), head.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    if head.startswith(b"PAR1") or suffix in UNSUPPORTED_FORMATS:
        return "parquet" if head.startswith(b"PAR1") else "unsupported"
    is_workbook = suffix in ("xlsx", "xlsm", "xls", "ods") or b"[Content_Types].xml" in head[:100]
    if is_workbook and (is_zip or head.startswith(b"\xd0\xcf\x11\xe0")):
        return "workbook"
    return "zip" if is_zip else "tar" * (head[257:263] in (b"ustar\0", b"ustar "))


def detect_text_format(head: bytes, name: str) -> str:
    """Return xml, json, jsonl, yfcc, delimited or empty."""
    suffix, start = get_suffix(name), head.lstrip()
    # A download is sometimes decompressed in transit, and keeps its name.
    is_packed = COMPRESSION_SUFFIX.search(name) and not re.fullmatch(rb"[^\x00-\x08]{11,}", head[:1000])
    if is_packed or suffix in ("parquet", "zip", "tar", "tgz", "xlsx"):
        raise InputError("it is cut off or damaged, or not what its name says; get a whole copy")
    if not start and len(head) > HEAD_BYTES // 2:
        raise InputError("it starts with nothing but blank space; remove that")
    if not start or start.startswith(b"<"):
        return "xml" if start else "empty"
    if re.match(rb"jsonFlickr|\{|\[\s*[\[{\]]", start) or suffix in ("json", "jsonl", "ndjson"):
        return "jsonl" if _is_json_lines(start, suffix in ("jsonl", "ndjson")) else "json"
    return "xml" if suffix == "xml" else "yfcc" if get_yfcc_width(start) else "delimited"


def get_yfcc_width(head: bytes) -> int | None:
    """Return the field count of most of the first lines, if it is YFCC100M's and there is no header."""
    rows = [line.split(b"\t") for line in head.split(b"\n", 20)[:20]]
    has_header = len(rows[0]) > 1 and not rows[0][0].isdigit() and b"tag" in b"".join(rows[0]).lower()
    widths = [len(row) for row in rows if len(row) in (23, 25) and row[0].isdigit() and not has_header]
    return max(widths, key=widths.count, default=None)


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # faster than bytes.count


def remove_jsonp(text: bytes) -> bytes:
    """Return the JSON inside `jsonFlickrApi(…)`."""
    prefix = _JSONP_PREFIX.match(text)
    return text[prefix.end() :].rstrip().removesuffix(b";").removesuffix(b")") if prefix else text


def is_too_deep(text: bytes) -> bool:
    """Return whether JSON text nests deeper than `limits.DOCUMENT_DEPTH`, without parsing it."""
    if text.count(b"[") + text.count(b"{") <= limits.DOCUMENT_DEPTH:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    tokens = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE), np.uint8)
    brackets = tokens[~np.logical_xor.accumulate(tokens == ord('"')) & (tokens != ord('"'))]
    return np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0) > limits.DOCUMENT_DEPTH


def _is_json_lines(start: bytes, has_suffix: bool) -> bool:
    if re.match(rb"\{\r?\n[ \t]", start):  # an indented document
        return False
    first, *others = [line for line in start.split(b"\n", 8)[:8] if line.strip()]
    if re.match(rb"\[\s*(\{|$)", first):  # an array, unless it ends on its line
        return bool(others) and _is_json_value(first)
    if not others:
        return has_suffix and b"\r" not in first.rstrip()
    is_named = has_suffix and first.strip() != b"{"
    return is_named or any(line[:1] in b"{j" and _is_json_value(line) for line in (first, *others))


def _is_json_value(line: bytes) -> bool:
    try:
        return not is_too_deep(line) and json.loads(remove_jsonp(line)) is not None
    except ValueError:
        return False
