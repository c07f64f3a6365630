"""The denylist: `denylist.txt` in the work directory, one tag or glob per line.

A `#` that begins a line and is followed by whitespace starts a comment, so `c#` and `#sale` are tags.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from tagspark.cleaning import Cleaning, clean_tag
from tagspark.errors import InputError
from tagspark.storage.workspace import Workspace

DENYLIST_FILE = "denylist.txt"

_COMMENT = re.compile(r"#(\s|$)")
_WILDCARD = re.compile(r"([*?]|\[!?+.[^]]*\])")
_FETCHED_HEADER = "# Start of the fetched lines, which each `tagspark fetch` replaces\n"
_FETCHED_FOOTER = "# End of the fetched lines\n"
_FETCHED_BLOCK = re.compile(f"{re.escape(_FETCHED_HEADER)}.*?{re.escape(_FETCHED_FOOTER)}", re.DOTALL)


def read_denylist(workspace: Workspace) -> tuple[str, ...]:
    """Return the file's lines, trimmed, without blank lines and comments. A missing file has none."""
    lines = map(str.strip, _read_text(workspace).splitlines())
    return tuple(line for line in lines if line and not _COMMENT.match(line))


def copy_denylist(source: Workspace, target: Workspace) -> None:
    """Replace the lines that `target` got from an earlier call with those of `source`, and keep its own.

    The caller holds the lock of `target`.
    """
    lines = "".join(f"{line}\n" for line in read_denylist(source))
    old_text = _read_text(target)
    fetched_block = _FETCHED_HEADER + lines + _FETCHED_FOOTER if lines else ""
    new_text = fetched_block + _FETCHED_BLOCK.sub("", old_text)
    if new_text != old_text:
        target.files.write(target.path(DENYLIST_FILE), new_text.encode())


def compile_denylist(lines: Iterable[str], cleaning: Cleaning) -> Callable[[str], bool]:
    """Return a function that tells whether a clean tag matches any of `lines`.

    Each line is cleaned as a tag is, except for its wildcards: `*`, `?`, `[abc]` and `[!abc]`.
    """
    denied_tags = set()
    # A glob is tried only on the tags that contain its longest literal.
    globs_by_literal = defaultdict(list)
    for line in lines:
        parts = _WILDCARD.split(line.strip())
        if len(parts) == 1:
            denied_tags.add(_fold_sigma(clean_tag(line, cleaning)))
            continue
        # The digits keep `clean_tag` from trimming a literal, or dropping it as a machine tag.
        literals = [_fold_sigma(clean_tag(f"0{part}0", cleaning)[1:-1]) for part in parts[::2]]
        if any(parts[::2]) and not any(literals):  # `$*` must not become `*`
            continue
        parts[::2], parts[1::2] = literals, [_fold_sigma(part.lower()) for part in parts[1::2]]
        globs_by_literal[max(literals, key=len)].append("".join(parts))
    literal_lengths = set(map(len, globs_by_literal))

    def is_denied(tag: str) -> bool:
        tag = _fold_sigma(tag)
        return tag in denied_tags or any(
            fnmatchcase(tag, glob)
            for length in literal_lengths
            for start in range(len(tag) - length + 1 if length else 1)
            for glob in globs_by_literal.get(tag[start : start + length], ())
        )

    return is_denied


def _read_text(workspace: Workspace) -> str:
    """Return the file's text with LF line endings, or "" if it is missing."""
    path = workspace.path(DENYLIST_FILE)
    if not workspace.files.exists(path):
        return ""
    try:
        text = workspace.files.read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it in that encoding") from None
    return "".join(f"{line}\n" for line in text.splitlines())


def _fold_sigma(text: str) -> str:
    """Equate both Greek sigmas: `str.lower` picks one by the next letter, which a wildcard hides."""
    return text.replace("ς", "σ")
