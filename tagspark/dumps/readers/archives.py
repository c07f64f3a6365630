"""Opening a split: through compression and archives, down to contents of a known format."""

import codecs
import io
import re
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tagspark.dumps import limits
from tagspark.dumps.discovery import AUXILIARY_NAME, Source
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.readers import formats
from tagspark.errors import InputError
from tagspark.storage.filesystem import Session, files_for

BLOCK_BYTES = 8 * limits.MEGABYTE

_CODECS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\x28\xb5\x2f\xfd": zstd, b"\xfd7zX": lzma}
_ARCHIVE_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)
_DELETION_LIST = re.compile(
    r"(photos?|images?|ids?)*(deleted|deletions|deletes|removed|tombstones)(photos?|images?|ids?)*"
    r"(csv|tsv|txt|jsonl?|parquet|xlsx)?(gz|bz|xz|zst|zip)?"
)


class FileSplit(NamedTuple):
    """The part of a source that one task reads. Spark supplies the data, unless the file is local."""

    source: Source
    number: int = 0
    """Orders the splits of a source. Only split 0 has the header."""
    file_format: str = ""
    """Set with `span` and `blocks`."""
    span: range | None = None
    """Byte offsets. In text they are record boundaries; in Parquet they select a share of the row groups."""
    content: bytes | None = None
    """The whole file; with `blocks`, its first bytes."""
    blocks: Iterator[Any] | None = None
    """Lines as bytes; or for the format `table`, Arrow record batches."""


@dataclass
class Content:
    """One unpacked file, or one split of a plain file. Text is UTF-8 without a byte-order mark."""

    split: FileSplit
    matcher: FieldMatcher
    name: str
    """The whole path, without the suffix of its compression."""
    stream: IO[bytes]
    file_format: str = ""
    head: bytes = b""
    """The first bytes of the file, whichever split `stream` holds."""
    member: str = ""
    """`!/NAME` inside an archive or a workbook."""

    @cached_property
    def lists_deletions(self) -> bool:
        """Whether the file or a directory of the dump is named like `deleted-ids-2024-06-01.txt`."""
        path = (self.split.source.name + self.member).lower()
        levels = path.split("/") if "delet" in path or "removed" in path or "tombstone" in path else ()
        return any(_DELETION_LIST.fullmatch(re.sub(r"\d+t\d+z?|[-. \d_!]", "", level)) for level in levels)

    def peek_head(self, is_seekable: bool = False) -> None:
        self.head = (stream := self.stream).read(formats.HEAD_BYTES)
        if is_seekable:
            stream.seek(0)
        elif len(self.head) < formats.HEAD_BYTES:
            self.stream = io.BytesIO(self.head)
        else:
            self.stream = _create_stream(chain([self.head], iter(lambda: stream.read(limits.MEGABYTE), b"")))

    def read_line_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines, each ending in a line feed."""
        while block := self.stream.read(BLOCK_BYTES):
            rest = self.stream.readline(limits.LINE_BYTES)
            if len(block) - block.rfind(b"\n") + len(rest) > limits.LINE_BYTES:
                raise InputError(f"a line is longer than the limit of {limits.LINE_BYTES >> 20} MB")
            block = (block + rest).removeprefix(codecs.BOM_UTF8)
            yield block if block.endswith(b"\n") else block + b"\n"

    def read_whole(self) -> bytes:
        if len(content := self.stream.read(limits.DOCUMENT_BYTES + 1)) > limits.DOCUMENT_BYTES:
            problem = f"it must be read whole, and is over the limit of {limits.DOCUMENT_BYTES >> 20} MB"
            raise InputError(f"{problem}; split it, or use JSON Lines or unpacked Parquet")
        return content


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Turn any failure to read into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError:
        advice = "give --set ingest.encoding=cp1252, utf-16 or whichever it has"
        raise InputError(f"{path}: its bytes are not in the expected encoding; {advice}") from None
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied") from None
    except (OSError, EOFError, pa.ArrowException, *_ARCHIVE_ERRORS) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is cut off or damaged ({reason}); get a whole copy") from None


def detect_codec(head: bytes) -> Any | None:
    """Return the module of `compression` that reads a stream starting with `head`."""
    return _CODECS.get(head[:2]) or _CODECS.get(head[:3]) or _CODECS.get(head[:4])


def fetch_split(source: Source, session: Session | None) -> FileSplit:
    with translate_read_errors(source.path):
        return FileSplit(source, content=files_for(source.path, session).read(source.path))


def open_contents(split: FileSplit, matcher: FieldMatcher) -> Generator[Content]:
    """Yield the split's content, or an archive's members. Read each before requesting the next."""
    path, span = split.source.path, split.span
    if split.blocks is not None:
        stream = _create_stream(split.blocks)
        yield Content(split, matcher, path, stream, split.file_format, split.content or b"")
        return
    with Path(path).open("rb") if split.content is None else io.BytesIO(split.content) as file:
        if span is None:
            yield from _Unpacker(file).unpack(Content(split, matcher, path, file))
            return
        head = file.read(formats.HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        file.seek(span.start)
        blocks = iter(lambda: file.read(min(span.stop - file.tell(), BLOCK_BYTES)), b"")
        stream = file if split.file_format == "parquet" else _create_stream(blocks)
        yield Content(split, matcher, path, stream, split.file_format, head)


@dataclass
class _Unpacker:
    file: IO[bytes]
    unpacked_bytes: int = 0

    def unpack(self, content: Content, depth: int = 0) -> Iterator[Content]:
        if depth > limits.ARCHIVE_DEPTH:
            raise InputError(f"it has archives more than {limits.ARCHIVE_DEPTH} deep; unpack it first")
        content.peek_head(is_seekable=depth == 0)
        if codec := detect_codec(content.head):
            content.stream = _create_stream(self._count_blocks(codec.open(content.stream), content))
            content.name = formats.COMPRESSION_SUFFIX.sub("", content.name)
            yield from self.unpack(content, depth + 1)
            return
        file_format = content.file_format = formats.detect_binary_format(content.head, content.name)
        if file_format in ("parquet", "workbook", "zip") and depth:
            content.stream = io.BytesIO(content.read_whole())
        if file_format in ("zip", "workbook") and content.head.startswith(b"PK"):
            archive = zipfile.ZipFile(content.stream)  # it unpacks no more than an entry declares
            self._add_unpacked(sum(each.file_size for each in archive.infolist()), content.split.source.size)
        if file_format not in ("zip", "tar"):
            yield content if file_format else _open_text(content)
            return
        for name, stream in _open_zip(archive) if file_format == "zip" else _open_tar(content.stream):
            entry = Content(content.split, content.matcher, f"{content.name}/{name}", stream)
            entry.member = f"{content.member}!/{name}"
            yield from [entry] if AUXILIARY_NAME.search(name) else self.unpack(entry, depth + 1)

    def _count_blocks(self, stream: IO[bytes], content: Content) -> Iterator[bytes]:
        while block := stream.read(limits.MEGABYTE):
            # Compared with the bytes read so far, a decompression bomb fails at its start.
            self._add_unpacked(len(block), content.split.source.size if content.member else self.file.tell())
            yield block

    def _add_unpacked(self, byte_count: int, packed_bytes: int) -> None:
        self.unpacked_bytes += byte_count
        if self.unpacked_bytes > limits.UNPACKED_BYTES + limits.UNPACKED_RATIO * packed_bytes:
            raise InputError(f"it unpacks to over {limits.UNPACKED_RATIO} times its size; unpack it first")


def _open_text(content: Content) -> Content:
    head, matcher = content.head, content.matcher
    is_utf8 = matcher.is_utf8 or head.startswith((b"<?xml", codecs.BOM_UTF8))
    if not is_utf8 or (b"\r" in head and b"\n" not in head and not head.startswith(b"<")):
        # This also translates line ends.
        text = io.TextIOWrapper(content.stream, "utf-8" if is_utf8 else matcher.settings.encoding)
        content.stream = _create_stream(iter(lambda: text.read(limits.MEGABYTE).encode(), b""))
        content.peek_head()
    if content.head.startswith(codecs.BOM_UTF8):
        content.head = content.head[len(content.stream.read(len(codecs.BOM_UTF8))) :]
    content.file_format = formats.detect_text_format(content.head, content.name)
    return content


def _open_zip(archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
    try:
        yield from ((each.filename, archive.open(each)) for each in archive.infolist() if not each.is_dir())
    except (RuntimeError, ValueError) as error:  # a password, an unknown method or a wrong offset
        raise InputError(f"the zip cannot be opened ({error}); unpack it first") from None


def _open_tar(stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=tarfile.BLOCKSIZE) as archive:
        for entry in archive:
            if entry.isfile() and not entry.issparse():
                yield entry.name.removeprefix("./"), archive.extractfile(entry)
    # tarfile stops silently at a missing or damaged header. A whole archive ends in a second block of zeros.
    if {block.strip(b"\0")[:1] for block in iter(lambda: stream.read(limits.MEGABYTE), b"")} != {b""}:
        raise EOFError("the tar has no end marker")


class _BlockStream(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _create_stream(blocks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_BlockStream(blocks))
