"""The one mapping of field names to roles, for every format."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from tagspark.config.ingest import Ingest
from tagspark.dumps.values.lists import SEPARATORS
from tagspark.errors import InputError

PHOTO_ROLES = {
    "photo_id": "photoid flickrid|flickrphotoid|photovideoidentifier "
    "id|imageid|pictureid|itemid|movieid|postid|resourceid photo|image|picture|item|resource "
    "sourcefile filepath|path filename|file recordkey",
    "user_id": "userid ownernsid|usernsid|nsid ownerid|uid owner user|authorid|photographerid|uploaderid "
    "author|photographer|uploader ownername username ownerusername|userusername",
    "alias": "pathalias|ownerpathalias",
    "tags": "tags rawtags usertags|taglist|tagstag|tagnames|tagstring|phototags keywords hashtags labels "
    "subject xpkeywords tagslist",
    "machine_tags": "yfccmachinetags",
    "tag": "tag rawtag|tagname keyword hashtag",
    "spellings": "spellings",
    "groups": "groups groupids|pools groupid groupnsid|poolid group|pool",
    "posted_at": "postedat dateupload dateuploaded datesposted|dateposted "
    "dateimported|uploadedat|uploaddate|uploadtime posted|uploaded publishedat published createdat timestamp "
    "created|datetime date time datetaken",
    "updated_at": "updatedat lastupdate|dateslastupdate lastupdated|dateupdated updated modifiedat",
    "taken_at": "takenat datetaken datestaken datetimeoriginal taken takendate|takentime|timetaken "
    "capturedat|capturedate|capturetime|datecaptured phototakentimetimestamp createdate",
    "taken_unknown": "datetakenunknown|datestakenunknown|takenunknown",
    "taken_granularity": "datetakengranularity|datestakengranularity|takengranularity",
    "url": "photopage url pageurl|photovideopageurl photourl urls link",
    "title": "title phototitle name headline objectname",
    "description": "description photodescription captionabstract caption imagedescription desc",
    "latitude": "latitude lat gpslatitude geolatitude|geolat",
    "longitude": "longitude lon|lng|long gpslongitude geolongitude|geolon|geolng",
    "latitude_ref": "gpslatituderef",
    "longitude_ref": "gpslongituderef",
    "geo_public": "geoispublic|geopermsispublic",
    "deleted": "deleted|isdeleted deletedat|datedeleted removed|isremoved trashed|istrashed",
}
"""The normalised names of each role, best first. Names joined by `|` rank equally."""
TIME_ROLES = ("posted_at", "updated_at", "taken_at")

_FLAG_NAMES = {
    "public": r"(photo|visibility|perms|permissions)?(is)?(public|visible)(flag)?",
    "private": r"(photo|visibility)?(is)?(private|hidden|restricted|unlisted|confidential)(flag)?",
    "level": r"(photo)?((privacy|visibility)(level|status|setting)?|accesslevel|audience)",
    "audience": r"(visibility|perms|permissions)?(is(friends?|family)|(friends?|family)only)",
    "weak public": r"(is)?(shared|published|listed)|sharing(level|status|setting)?|access",
    "weak private": r"(is)?(draft|unpublished|unshared)",
}
_SUSPECT_NAME = re.compile(r"priva[ct]|public(?!at|it|editab)|visib|^(is)?hidden")
_OTHER_ENTITY = "comment|tagging|owner|user|author|group|pool|album|camera|licen[cs]e|note|people"
_WRAPPER = re.compile(
    r"photo|image|data|attributes|meta(data)?|fields|source|record|item|node|properties|info"
    r"|xmp\w*|iptc|exif\w*|ifd0|composite|gps|dc"  # ExifTool's groups
)
_WRAPPED_ROLES = ("photo_id", "url", "title", "description", "deleted", "groups")
"""`id` or `title` in an unknown object may describe something else, so these need a known wrapper."""


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """Return lower-case letters and digits, with dots between the levels of a nested name."""
    levels = re.split("[.:]", unicodedata.normalize("NFKC", name).casefold().removesuffix("._content"))
    return ".".join(filter(None, ("".join(filter(str.isalnum, level)) for level in levels)))


def flatten_name(name: str) -> str:
    """Return `userid` for `User ID`, `user_id` and `user.id`."""
    return normalize_name(name).replace(".", "")


class FieldMatcher:
    """Matches field names, as written or normalised, to roles: by `ingest.columns`, else by `role_names`."""

    def __init__(self, settings: Ingest, role_names: Mapping[str, str] = PHOTO_ROLES) -> None:
        self.settings = settings
        roles = (*role_names, "public", "private")
        self.configured = {role: name for role in roles if (name := getattr(settings.columns, role, None))}
        self._role_names, self._ignored = role_names, set(map(flatten_name, settings.ignore_columns))
        names = [setting] if isinstance(setting := settings.tag_separator or (), str) else setting
        aliases = SEPARATORS | {"space": SEPARATORS["space"] + "\t\n\r", "\\t": "\t", "\\n": "\n\r"}
        self.separators = tuple(text for name in names for text in aliases.get(name, [name]))
        try:
            "".encode(settings.encoding)
        except LookupError, ValueError:
            raise InputError(f"ingest.encoding cannot be {settings.encoding!r}; try cp1252") from None
        self.is_utf8 = codecs.lookup(settings.encoding).name in ("utf-8", "utf-8-sig")

    @lru_cache(maxsize=1 << 14)  # noqa: B019
    def get_roles(self, name: str) -> dict[str, tuple[int, int]]:
        """Return each role that a field could take, with its rank; the lowest rank wins."""
        if self.is_ignored(name):
            return {}
        levels = normalize_name(name).split(".")
        if roles := {role: (-1, 0) for role in self.configured if self.is_configured(name, role)}:
            return roles
        if re.fullmatch(r"(tag|keyword|hashtag|label)s?\d+", "".join(levels)):
            return {"numbered_tag": (0, 0)}
        for depth in range(len(levels)):
            prefix, suffix = levels[:depth], "".join(levels[depth:])
            # After `tags` no further level counts, so that `tags.tag` is not also a single tag.
            if "tags" in roles or any(re.match(_OTHER_ENTITY, level) for level in prefix):
                break
            for role, spec in [each for each in self._role_names.items() if suffix in each[1]]:
                ranks = [rank for rank, names in enumerate(spec.split()) if suffix in names.split("|")]
                if ranks and (role not in _WRAPPED_ROLES or all(map(_WRAPPER.fullmatch, prefix))):
                    roles.setdefault(role, (depth, ranks[0]))
        return roles | _match_flag(levels)

    def is_configured(self, name: str, role: str) -> bool:
        return role in self.configured and flatten_name(self.configured[role]) == flatten_name(name)

    def is_ignored(self, name: str) -> bool:
        levels = normalize_name(name).split(".")
        return any("".join(levels[: depth + 1]) in self._ignored for depth in range(len(levels)))

    def has_role(self, name: str, *roles: str) -> bool:
        return not self.get_roles(name).keys().isdisjoint(roles)

    def is_tags(self, name: str) -> bool:
        return self.has_role(name, "tags", "tag", "numbered_tag")

    def is_worth_reading(self, name: str, type_name: object) -> bool:
        """Return False for an unknown column of images or embeddings. The type is Arrow's or Spark's."""
        is_bulky = re.fullmatch(r"(large_)?binary|\w*(list|array)<[\w: ]*(float|double)>.*", str(type_name))
        return not is_bulky or bool(self.get_roles(name))

    def get_flag_kind(self, name: str) -> str | None:
        return next((kind for kind in _FLAG_NAMES if kind in self.get_roles(name)), None)

    def is_privacy(self, name: str) -> bool:
        """Return whether a name is a flag's or resembles one."""
        return self.has_role(name, *_FLAG_NAMES, "suspect")

    def list_candidates(self, names: Iterable[str], role: str) -> list[str]:
        """Return the names that could take `role`, best first."""
        ranks = {name: self.get_roles(name)[role] for name in names if self.has_role(name, role)}
        return sorted(ranks, key=lambda name: (ranks[name], name))

    def choose_column(self, names: Iterable[str], role: str) -> str | None:
        """Return the best name for `role`. Raise InputError if two rank equally."""
        best, second, *_ = *self.list_candidates(names, role), None, None
        if best and second and self.get_roles(best)[role] == self.get_roles(second)[role]:
            raise self.create_conflict_error(role, best, second)
        return best

    def list_private_id_columns(self, names: Collection[str]) -> list[str]:
        """Return the photo id's name if there is a privacy flag, which a malformed record may have set."""
        return self.list_candidates(names, "photo_id")[:1] if any(map(self.is_privacy, names)) else []

    @lru_cache(maxsize=1024)  # noqa: B019
    def get_layout(self, dialect: str, names: tuple[str, ...]) -> str:
        """Return the dialect and the id, tag and privacy columns, joined by tabs."""
        columns = [name for role in ("photo_id", "user_id") for name in self.list_candidates(names, role)[:1]]
        columns += list(filter(self.is_tags, names)) or self.list_candidates(names, "groups")[:1]
        columns += filter(self.is_privacy, names)
        return "\t".join([dialect, *sorted(set(map(normalize_name, columns)))])

    def create_conflict_error(self, role: str, first: str, second: str) -> InputError:
        return InputError(f"both {first!r} and {second!r} could be {role}; {self._get_advice(role)}")

    def create_missing_error(self, role: str, names: Iterable[str]) -> InputError:
        listed = ", ".join([repr(name[:40]) for name in names][:20]) or "none"
        expected = repr(self.configured[role]) if role in self.configured else role
        return InputError(f"no {expected} column among {listed}; {self._get_advice(role)}")

    def _get_advice(self, role: str) -> str:
        advice = f"name the right one with --set ingest.columns.{role}=NAME"
        return advice if hasattr(self.settings.columns, role) else f"call the right one {role}"


def _match_flag(levels: list[str]) -> dict[str, tuple[int, int]]:
    """Return the flag kind, with `weak` if only the values can tell whether it is a flag; or `suspect`."""
    if any(re.match("geo|location|comment|tagging|owner|user|author|group", level) for level in levels):
        return {}
    for roles, pattern in _FLAG_NAMES.items():
        if any(re.fullmatch(pattern, "".join(levels[depth:])) for depth in range(len(levels))):
            return dict.fromkeys(roles.split(), (0, 0))
    return {"suspect": (0, 0)} if _SUSPECT_NAME.search("".join(levels)) else {}
