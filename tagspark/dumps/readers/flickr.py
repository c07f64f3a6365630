"""Flickr's own documents, API replies and account exports, as plain records."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from tagspark.dumps.readers.archives import Content
from tagspark.dumps.readers.batch import RawBatch, Record, list_field_names
from tagspark.dumps.values.text import INVALID, NSID, get_item_text, to_valid_text

_LISTING_KEYS = ("photos", "photoset", "gallery")
DOCUMENT_KEYS = {*_LISTING_KEYS, "stat", "rsp", "perpage", "date_imported", "profile_url", "nsid"}
"""An object without any of these keys is not a Flickr document."""

_GROUP_IN_PATH = re.compile(r"(?:((?:pool|group)s?(?:_id)?)[^\d@]{0,12})?(\d+)[@_]N(\d\d)", re.IGNORECASE)
_COORDINATE_SCALE = 1_000_000


class Page(NamedTuple):
    """The paging attributes of a photo list."""

    listing: str
    """The path of the reply, without its page number."""
    number: int
    page_count: int
    size: int
    total: int
    """The listing's photos; 0 for a pool or an album, which the search cap does not limit."""


def read_document(document: Record, content: Content, line: int | None) -> RawBatch | None:
    """Return the records of a reply or of an export's file, at `line` or numbered; None for other objects."""

    def create_batch(items: list[Any], reason: str = "not a photo", **extras: Any) -> RawBatch:
        numbered = [(line or number, item) for number, item in enumerate(items, 1)]
        errors: Any = [(position, reason, []) for position, item in numbered if type(item) is not dict]
        records = [item for item in items if type(item) is dict]
        positions = [position for position, item in numbered if type(item) is dict]
        names = list_field_names(records, content.matcher)
        return RawBatch(records, names, positions, errors, dialect="flickr", **extras)

    if DOCUMENT_KEYS.isdisjoint(document):
        return None
    if "photopage" in document and ("date_imported" in document or "comment_permissions" in document):
        return create_batch([_convert_exported(document)])
    if "nsid" in document and document.keys() & {"path_alias", "profile_url"} and "tags" not in document:
        aliases = re.findall(r"/people/([^/]+)", unquote(str(document.get("profile_url"))))
        user_id, *aliases = map(get_item_text, [document["nsid"], document.get("path_alias"), *aliases])
        return create_batch([], links=[{"user_id": user_id, "note": each} for each in aliases if each])
    reply = _to_object(document.get("rsp")) or document
    if reply.get("stat") == "fail":
        error = _to_object(reply.get("err")) or reply
        parts = map(get_item_text, (error.get("code"), error.get("message", error.get("msg"))))
        message = " ".join("{}: {}".format(*parts).split())[:200]
        return create_batch([None], f"a saved error reply from Flickr ({message})", notice="failed reply")
    for listing in [*(_to_object(reply.get(key)) for key in _LISTING_KEYS), reply]:
        if "perpage" in listing or ("photo" in listing and listing is not reply and "stat" in reply):
            photos, notice, page = _convert_listing(listing, content)
            return create_batch(photos, notice=notice, page=page if page.number and page.page_count else None)
    if reply.get("stat") != "ok" or not reply.keys() & {"photo", "pool", "set"}:
        return None
    pools = [_to_object(pool).get("id", INVALID) for pool in _to_list(reply.get("pool"))]
    if "photo" in reply or not pools:
        return create_batch(_to_list(reply.get("photo")))
    reason = "a list of a photo's pools, whose file name must hold the photo's id and no other number"
    photo_id = _find_photo_id(content.name)
    return create_batch([photo_id and {"photo_id": photo_id, "groups": pools}], reason)


def _convert_exported(photo: Record) -> Record:
    location = _to_object(next(iter(_to_list(photo.get("geo"))), None))
    for name in location.keys() & {"latitude", "longitude"}:
        if re.fullmatch(r"-?\d{1,12}", text := str(location[name])):
            location[name] = int(text) / _COORDINATE_SCALE
    # Most tags are the owner's, and need no check of their author.
    page = f"{str(photo['photopage']).rstrip('/').rpartition('/')[0]}/"
    tags = _to_list(photo.get("tags"))
    tags = [tag.get("tag") if _to_object(tag).get("user") == page else tag for tag in tags]
    return {"privacy": ""} | photo | {"geo": location, "tags": tags}


def _convert_listing(listing: Record, content: Content) -> tuple[list[Any], str, Page]:
    """Return the photos, with what the listing and its path say of them; a notice; and the page."""
    photos, ids = _to_list(listing.get("photo")), _GROUP_IN_PATH.findall(unquote(content.name))
    # Only a pool's photos have `dateadded`. Any other id in a path may be a user's.
    is_pool = any("dateadded" in _to_object(photo) for photo in photos)
    defaults: Record = {"owner": listing["owner"]} if "owner" in listing else {}
    if group_ids := [match for match in ids if match[0]] or (ids if is_pool else []):
        defaults["groups"] = ["{1}@N{2}".format(*group_ids[-1])]
    notice = "pool" if is_pool and not group_ids else ""
    if photos and not any(content.matcher.is_tags(key) for photo in photos for key in _to_object(photo)):
        defaults["tags"], notice = None, notice or "no tags"
    texts = (get_item_text(listing.get(key)) or "" for key in ("page", "pages", "perpage", "total"))
    number, page_count, size, total = (int(text) if re.fullmatch(r"\d{1,12}", text) else 0 for text in texts)
    directory, _, name = to_valid_text(content.name).rpartition("/")
    template, found = re.subn(rf"(.*)(?<![\d@N])0*{number}(?![\d@])", r"\1*", name, count=1)
    template = template if found else re.sub(r"(?<![\dN])\d+(?![\d@])", "*", name)
    is_search = not is_pool and "owner" not in listing
    page = Page(f"{directory}/{template}", number, page_count, size or len(photos), total * is_search)
    return [defaults | each if defaults and type(each) is dict else each for each in photos], notice, page


def _find_photo_id(path: str) -> str | None:
    """Return the photo id in the name of a `getAllContexts` reply or of its directory."""
    for name in re.sub(NSID, "", unquote(path)).split("/")[:-3:-1]:
        if numbers := re.findall(r"\d{5,}", name) or re.findall(r"\d+", name):
            return numbers[0] if len(numbers) == 1 else None
    return None


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _to_object(value: Any) -> Record:
    return value if isinstance(value, dict) else {}
