"""From the dumps that the user names to their files and tables."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import xxhash

from tagspark.errors import InputError
from tagspark.storage.filesystem import FileInfo, Files, Session, absolute, files_for, local_path

CATALOG_PREFIX = "table:"

AUXILIARY_NAME = re.compile(
    r"\.(jpe?g|png|gif|tiff?|webp|hei[cf]|avif|bmp|svg|psd|raw|dng|cr[23]|nef|arw|orf|raf"
    r"|mp[34]|mov|avi|mpe?g|m4v|mkv|wmv|3gp|m2?ts|ogv"
    r"|md|rst|pdf|docx?|html?|css|py|ipynb|r|sh|toml|ya?ml|ini|log|crc|md5|sha256)$"
    r"|(^|/)(\.[^/]+|__MACOSX|_temporary|_spark_metadata)/"
    r"|(^|/)((\._|~\$)[^/]*|\.DS_Store|\.[^/]*\.tagspark|Thumbs\.db|data-download-\d+\.zip)$"
    r"|(^|/)_(SUCCESS|tagspark[^/]*|(common_)?metadata|(started|committed)_\d+)$",
    re.IGNORECASE,
)
"""Matches a name that alone shows that a file is not metadata: an image, a checksum, a note."""
_WORK_MARKER = "/tagspark-work.json"
_WORK_ENTRIES = (
    r"([^/]+/\d{8}-\d{6}-[0-9a-f]{8}|(pointers|results|leases|readers|forget)/"
    r"|(tagspark-work\.json|forget\.txt|denylist\.txt|tagspark\.lock|\.[^/]*\.(partial|backup|crc))$)"
)
_OUTPUT_MARKER = re.compile(r"(.*)/(?:_tagspark|\.([^/]+)\.tagspark)$")
# These formats keep the files of deleted rows, so only their own readers know which files count.
_TABLE_MARKER = r"/(?:(?P<delta>_delta_log/)|(?P<hudi>\.hoodie/)|(?P<iceberg>metadata/[^/]*\.metadata\.json))"


@dataclass(frozen=True)
class Source:
    """A file; or, if it has a `table_format`, a table that only Spark can read."""

    path: str
    size: int = 0
    version: str = ""
    """Changes when the content does."""
    relative_path: str = ""
    """The path below the directory that the user named; empty if they named the file itself."""
    table_format: str | None = None
    argument_index: int = 0
    """Which dump argument it belongs to. The sources of one argument share their schemas."""
    name: str = ""
    """The path below the last directory that the argument spells out. It may give a date, or deletions."""
    modified: float = 0
    """Unix time in seconds; 0 for a catalog table."""
    dump: str = ""
    """The path that was named, or the glob's match."""

    @cached_property
    def id(self) -> int:
        description = f"{self.path}\0{self.size}\0{self.version}\0{self.relative_path}\0{self.name}"
        return xxhash.xxh3_64_intdigest(description.encode(errors="surrogateescape")) >> 1


@dataclass(frozen=True)
class Listing:
    sources: list[Source]
    """In the order named. A file that is named twice is in its last dump."""
    auxiliary_count: int
    names: Sequence[str]
    """The dump arguments."""


def list_sources(names: Sequence[str], session: Session | None, work_root: str | None = None) -> Listing:
    """List paths, globs and `table:NAME`s, without tagspark's own output in `work_root` or elsewhere."""
    try:
        found = [*_list_dumps(str(name), index, session, work_root) for index, name in enumerate(names)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename or 'the dumps'}: {error.strerror}") from None
    last = {source.path: source for source in found}
    sources = [source for source in found if source.version and last[source.path] is source]
    return Listing(sources, len(last) - len(sources), list(map(str, names)))


def get_version(file: FileInfo) -> str:
    """Return a hash of a local file's content, or the size and modification time of a remote file."""
    if (path := local_path(file.path)) is None:
        return f"{file.size}:{file.modified!r}"
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def _list_dumps(name: str, index: int, session: Session | None, work: str | None) -> Iterator[Source]:
    """Yield the tables and files of each match. An auxiliary file is not read, so its version is empty."""
    if name.startswith(CATALOG_PREFIX):
        yield Source(name, version="unknown", table_format="table", argument_index=index, dump=name)
        return
    file_system = files_for(name, session)
    if not (paths := name.strip() and file_system.glob(absolute(name))):
        raise InputError(f"there is no {name or 'empty path'}; name a file, directory or glob that exists")
    for path in paths:
        files = _drop_own_output(file_system.walk(path), path, work, path == absolute(name))
        if files and files[0].path.endswith(".parquet"):
            _reject_part_of_table(path, file_system)
        markers = filter(None, (re.search(_TABLE_MARKER, file.path) for file in files))
        for root, table_format in {each.string[: each.start()]: each.lastgroup for each in markers}.items():
            parts = [file for file in files if file.path.startswith(root + "/")]
            files = [file for file in files if not file.path.startswith(root + "/")]
            # These formats never rewrite a file.
            version = xxhash.xxh3_64_hexdigest(ascii([(file.path, file.size) for file in parts]).encode())
            size, modified = sum(file.size for file in parts), max(file.modified for file in parts)
            yield Source(root, size, version, "", table_format, index, "", modified, path)
        directory = f"{path}/" if path == absolute(name) else re.split(r"[*?[{]", absolute(name))[0]
        for file in files:
            relative = file.path[len(path) :].lstrip("/")
            tail = file.path[directory[: len(file.path)].rfind("/") + 1 :]
            is_auxiliary = AUXILIARY_NAME.search(relative or file.path.rpartition("/")[2])
            version = "" if is_auxiliary else get_version(file)
            yield Source(file.path, file.size, version, relative, None, index, tail, file.modified, path)


def _drop_own_output(files: list[FileInfo], path: str, work: str | None, is_literal: bool) -> list[FileInfo]:
    """Remove what tagspark wrote from the listing of `path`, unless it is named without a glob."""
    real_path, real_root = _resolve_links(path), work and _resolve_links(work)
    real_paths = [real_path + file.path[len(path) :] for file in files]
    roots = {each.removesuffix(_WORK_MARKER) for each in real_paths if each.endswith(_WORK_MARKER)}
    patterns = [f"{re.escape(root)}/{_WORK_ENTRIES}" for root in filter(None, [*roots, real_root])]
    outputs = filter(None, map(_OUTPUT_MARKER.match, real_paths))
    patterns += [re.escape("/".join(filter(None, output.groups()))) + "(/|$)" for output in outputs]
    own_output = re.compile("|".join(patterns) or "(?!)")
    is_named = is_literal and own_output.match(real_path)
    return list(compress(files, (is_named or not own_output.match(each) for each in real_paths)))


def _resolve_links(path: str) -> str:
    return str(local.resolve()) if (local := local_path(path)) else path


def _reject_part_of_table(path: str, files: Files) -> None:
    root = re.sub(r"(/[^/]*=[^/]*)*/[^/]*$", "", path)  # above any partitions
    if not (files.exists(f"{root}/_delta_log") or files.exists(f"{root}/.hoodie")):
        root = root.removesuffix("/data")  # as Iceberg lays out a table
        if not any(name.endswith(".metadata.json") for name in files.children(f"{root}/metadata")):
            return
    raise InputError(f"{path} is part of a table that also keeps deleted rows; name {root} instead")
