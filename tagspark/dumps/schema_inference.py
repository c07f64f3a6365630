"""From a table's profile to its schema: which column takes which role, and how its values are written."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from tagspark.dumps.fields import PHOTO_ROLES, TIME_ROLES, FieldMatcher, normalize_name
from tagspark.dumps.profiles import Profile, sum_stats
from tagspark.dumps.readers.archives import translate_read_errors
from tagspark.dumps.records import Kind
from tagspark.dumps.values.flags import DELETED, SET
from tagspark.dumps.values.lists import TagFormat, infer_group_separators, infer_tag_format
from tagspark.dumps.values.times import TimeFormat, infer_time_format
from tagspark.errors import InputError

type TableKey = tuple[int, str]
"""The index of a dump argument, and a layout."""

_OWNER_NAME = "user|owner|author|who|creator|member|account|photographer|artist|poster|handle|login|by$"
_YFCC_NAMES = {"unickname", "usernickname", "capturedevice"}
_STATUS_NAME = "(photo|record|sync|change)?(stat(us|e)|action|event|op(eration)?)(type)?"
_MEMBERSHIP_ROLES = ("photo_id", "user_id", "url", "groups")
_FLAG_ADVICE = (
    "name a yes/no or public/private column with --set ingest.columns.public=NAME or "
    "ingest.columns.private=NAME, or list it in ingest.ignore_columns"
)


class Schema(msgspec.Struct):
    """All that `normalize` needs to parse any batch of a table. Column names are normalised."""

    kind: Kind = Kind.PHOTO
    columns: dict[str, str] = {}
    """By role, apart from the tags."""
    tag_columns: tuple[str, ...] = ()
    tag_format: TagFormat = TagFormat((), False)
    group_separators: tuple[str, ...] = ()
    time_formats: dict[str, TimeFormat] = {}
    flags: dict[str, str] = {}
    """The kind of each privacy column. A photo is public only if all of them allow it."""
    deletions: dict[str, str] = {}
    """For each column that can mark a record as deleted, the pattern of such a cell."""
    user_id: str | None = None
    """The owner of every photo, in a table without an owner column."""

    def restrict_to(self, profile: Profile) -> tuple[object, ...]:
        """Return the parts that decide the records of a file with this profile."""
        names, formats = profile.get_names(), self.time_formats | {"groups": self.group_separators}
        columns = {role: (key, formats.get(role)) for role, key in self.columns.items() if key in names}
        deletions = [key for key in self.deletions if profile.get_counts(key)["deleted level"]]
        return self.kind, columns, deletions, self.tag_columns, self.tag_format, self.flags, self.user_id


class Table:
    """The files of one dump argument that share a schema."""

    def __init__(self, keys: Sequence[TableKey], profile: Profile, matcher: FieldMatcher) -> None:
        self.keys, self.profile, self.matcher, self.schema = keys, profile, matcher, Schema()
        self.dialect, self.names = keys[0][1].partition("\t")[0], profile.get_names()
        self._count = profile.get_counts
        self.unread = [key for key in self.names if not (matcher.get_roles(key) or matcher.is_ignored(key))]

    def infer_schema(self) -> Schema:
        """Raise InputError, naming the setting, if the table has two readings or none."""
        schema, matcher = self.schema, self.matcher
        self._infer_flags()
        schema.deletions = dict.fromkeys(matcher.list_candidates(self.names, "deleted"), SET)
        self.choose_columns([role for role in PHOTO_ROLES if role not in ("tags", "tag", "deleted")])
        columns, is_exiftool = schema.columns, schema.columns.get("photo_id") == "sourcefile"
        schema.tag_columns, is_single = self._choose_tag_columns(is_exiftool)
        is_guessed = is_single and schema.tag_columns and "tag" not in matcher.configured
        self._check_unread_columns(schema.tag_columns[0] if is_guessed else "")
        if not (schema.tag_columns or schema.deletions or "groups" in columns):
            raise matcher.create_missing_error("tags", self.names.values())
        has_flickr_urls = self._count(columns.get("url", ""))["flickr page"]
        if "photo_id" not in columns and not has_flickr_urls:
            raise matcher.create_missing_error("photo_id", self.names.values())
        is_credit = is_exiftool and columns.get("user_id", "").endswith(("author", "name"))
        if is_credit and "user_id" not in matcher.configured:
            del columns["user_id"]  # the camera's or the image's credit line
        if schema.tag_columns and "user_id" not in columns and not has_flickr_urls:
            schema.user_id = matcher.settings.user_id or self._get_default_owner(is_exiftool)
        self._infer_list_formats(is_single, is_exiftool)
        if not schema.tag_columns:
            schema.kind = Kind.MEMBERSHIP if "groups" in columns else Kind.DELETED
            schema.columns = {role: key for role, key in columns.items() if role in _MEMBERSHIP_ROLES}
        elif not schema.flags and self.dialect != "yfcc":  # a configured flag that is absent allows nothing
            names = [name for role, name in matcher.configured.items() if role in ("public", "private")]
            schema.flags = dict.fromkeys(map(normalize_name, names), "public")
        self.infer_time_formats()
        return schema

    def choose_columns(self, roles: Collection[str]) -> None:
        for role in roles:
            keys = self.matcher.list_candidates(self.names.keys() - self.schema.flags.keys(), role)
            if role in TIME_ROLES:
                keys = [key for key in keys if 2 * self._count(key)["clock"] <= self._count(key)["filled"]]
            keys.sort(key=lambda key: not self._count(key)["flickr page"])
            if role.endswith("_id") or role in ("groups", "posted_at", "updated_at", "tags"):
                self.matcher.choose_column(map(self.names.__getitem__, keys), role)  # rejects a tie
            self.schema.columns |= {role: keys[0]} if keys else {}

    def infer_time_formats(self) -> None:
        for role in filter(self.schema.columns.__contains__, TIME_ROLES):
            name, dates = self.names[self.schema.columns[role]], self.matcher.settings.dates
            self.schema.time_formats[role] = infer_time_format(self._count(name), name, dates)

    def _choose_tag_columns(self, is_exiftool: bool) -> tuple[tuple[str, ...], bool]:
        """Return the columns of the tags, and whether their names say that a cell is one tag."""
        matcher, names = self.matcher, self.names
        plural, singular = matcher.list_candidates(names, "tags"), matcher.list_candidates(names, "tag")
        numbered = matcher.list_candidates(names, "numbered_tag")
        for role, keys in (("tags", plural), ("tag", singular)):
            if keys and matcher.is_configured(keys[0], role):
                return (keys[0],), role == "tag"
        if is_exiftool and plural:  # IPTC, XMP and EXIF each have a field, and editors fill different ones
            return tuple(plural), False
        stems = {re.sub(r"s?\.?\d+$", "", key) for key in numbered}
        first = [key for key in (*plural, *singular) if key.removesuffix("s") in stems]
        plural = [key for key in plural if key != "subject" or not (singular or numbered)]
        if numbered and (not plural or plural[0] in first):
            return (*first[:1], *sorted(numbered, key=len)), not plural
        role, keys = ("tags", plural) if plural else ("tag", singular)
        filled = [key for key in keys if self._count(key)["filled"]] or keys[:1]
        matcher.choose_column([names[key] for key in filled], role)  # rejects a tie
        if rivals := [key for key in filled[1:] if re.search("(keyword|hashtag|label)s?$", key)]:
            raise matcher.create_conflict_error(role, names[filled[0]], names[rivals[0]])
        return tuple(filled[:1]), not plural

    def _infer_list_formats(self, is_single: bool, is_exiftool: bool) -> None:
        schema, keys, counts = self.schema, self.schema.tag_columns, self._count(*self.schema.tag_columns)
        is_yfcc_column = any(key.endswith("usertags") for key in keys)
        counts["escape"] += counts["plus"] * is_yfcc_column
        if self.dialect == "yfcc" or (is_yfcc_column and self.names.keys() & _YFCC_NAMES):
            schema.tag_format = TagFormat((",",), True)
        elif not any(self.matcher.is_configured(key, "tag") for key in keys):
            dialect = "single" if is_single else self.dialect or "exiftool" * is_exiftool
            schema.tag_format = infer_tag_format(counts, self.matcher.separators, dialect)
        if is_single and len(keys) == 1 and 2 * counts["list"] <= self.profile.row_count:
            schema.kind = Kind.TAG
        if (groups := schema.columns.get("groups", "")).endswith("s"):
            separators = infer_group_separators(self._count(groups), schema.tag_format.separators)
            schema.group_separators = tuple(separators)

    def _infer_flags(self) -> None:
        kinds = {key: self.matcher.get_flag_kind(key) for key in self.names if self.matcher.is_privacy(key)}
        for key, kind in kinds.items():
            filled, known = self._count(key)["flag filled"], self._count(key)["flag known"]
            is_weak = self.matcher.has_role(key, "weak")
            if is_weak and not known and not (filled and key.endswith("sharing")):
                continue  # such as a `published` date
            if not filled and any(other.startswith(f"{key}.") for other in kinds):
                continue  # a printed object, whose fields are the flags
            # Flickr's private photos are for neither friends nor family, so those flags alone prove nothing.
            is_alone = set(kinds.values()) == {"audience"}
            if not kind or is_alone or (filled and not known) or (is_weak and 2 * known <= filled):
                problem = "looks like a privacy flag but cannot be read as one"
                raise InputError(f"the column {self.names[key]!r} {problem}; {_FLAG_ADVICE}")
            self.schema.flags[key] = kind

    def _get_default_owner(self, is_exiftool: bool) -> str:
        """A table is one person's library only if no unread column may be its owner."""
        owners = [key for key in self.unread if re.search(_OWNER_NAME, key) or self._count(key)["nsid"]]
        if not is_exiftool and (owners or "parentkey" in self.unread or "user_id" in self.matcher.configured):
            error = self.matcher.create_missing_error("user_id", self.names.values())
            raise InputError(f"{error}, or the owner of all its photos with --set ingest.user_id=ID")
        return "me"

    def _check_unread_columns(self, single: str) -> None:
        """Add a status column to `deletions`. Reject one of privacy levels, or of tag lists
        beside the column `single` of single tags."""
        for key in self.unread:
            name, counts = self.names[key], self._count(key)
            private_count = counts["private level"]
            if private_count and 2 * (counts["public level"] + private_count) >= counts["filled"]:
                raise InputError(f"the column {name!r} holds privacy levels like 'private'; {_FLAG_ADVICE}")
            if counts["deleted level"] and re.fullmatch(_STATUS_NAME, key):
                self.schema.deletions[key] = DELETED
            elif counts["deleted level"] and re.search("stat(us|e)|action|event", key):
                advice = "name it with --set ingest.columns.deleted=NAME, or list it in ingest.ignore_columns"
                raise InputError(f"the column {name!r} may mark photos as deleted; {advice}")
            if single and 2 * counts["multiple"] > self.profile.row_count:
                error = self.matcher.create_conflict_error("tags", self.names[single], name)
                raise InputError(f"{error}, or ingest.columns.tag=NAME for one tag a row")

    def describe_schema(self) -> dict[str, Any]:
        """Return the schema as JSON values, with the names as the files spell them."""
        schema, names, counts = self.schema, self.names, self._count(*self.schema.tag_columns)
        columns = {role: [key] for role, key in schema.columns.items()}
        columns["tag" if schema.kind == Kind.TAG else "tags"] = list(schema.tag_columns)
        columns["deleted"], columns["privacy"] = list(schema.deletions), sorted(schema.flags.keys() & names)
        roles, read = (*PHOTO_ROLES, "privacy"), {key for keys in columns.values() for key in keys}
        separators = () if counts["list"] >= counts["filled"] > 0 else schema.tag_format.separators
        return {
            "path": self.profile.path,
            "records": self.profile.row_count,
            "columns": {role: [names[key] for key in columns[role]] for role in roles if columns.get(role)},
            "user_id": schema.user_id,
            "tag_separator": separators[0] if separators else None,
            "url_encoded": schema.tag_format.is_url_encoded,
            "dates": {
                role: each.describe(self._count(*columns[role])) for role, each in schema.time_formats.items()
            },
            "unread": sorted(name for key, name in names.items() if key and key not in read),
        }


def infer_tables(profiles: Mapping[TableKey, Profile], matcher: FieldMatcher) -> list[Table]:
    """Infer one schema per group of layouts. A layout that only lacks some columns joins the fuller one."""
    groups: dict[TableKey, list[TableKey]] = {}
    for key in sorted(profiles, key=lambda key: (key[0], -key[1].count("\t"), key[1])):
        parents = [each for each in groups if is_part_of(key, each, profiles[key].is_sparse, matcher)]
        groups.setdefault(next((each for each in parents if each[0] == key[0]), key), []).append(key)
    tables = [Table(keys, sum_stats([profiles[key] for key in keys]), matcher) for keys in groups.values()]
    for table in tables:
        with translate_read_errors(table.profile.path):
            table.infer_schema()
    return tables


def is_part_of(key: TableKey, fuller_key: TableKey, is_sparse: bool, matcher: FieldMatcher) -> bool:
    (dialect, *columns), (fuller_dialect, *fuller_columns) = key[1].split("\t"), fuller_key[1].split("\t")
    is_identified = any(map(matcher.is_tags, columns)) or (is_sparse and len(columns) > 1)
    return is_identified and dialect == fuller_dialect and set(columns) < set(fuller_columns)
