"""From a batch's columns and the table's schema to checked, clean record columns. A pure function."""

import unicodedata
from functools import partial

import polars as pl

from tagspark.cleaning import Cleaning, clean_tag, is_machine_tag
from tagspark.dumps import limits
from tagspark.dumps.records import Kind
from tagspark.dumps.schema_inference import Schema
from tagspark.dumps.values import flags, lists, text
from tagspark.dumps.values.text import Columns, map_where, match_regex, replace_where
from tagspark.dumps.values.times import parse_times

SIMPLE_SPELLING = r"^[A-Za-z0-9ß-öø-ÿ]+([ '._-][A-Za-z0-9ß-öø-ÿ]+)*$"
"""Polars cleans these spellings; `clean_tag` cleans all others."""

_FLICKR_PAGE = r"flickr\.com/(?:photos|people)/([^/?#\s]+)(?:/(\d+))?"
_OWNER_GROUP, _PHOTO_GROUP = 1, 2
# ExifTool prints `51 deg 30' 26.00" N`.
_SEXAGESIMAL = r"""(?i)^[+−-]?([\d.]+) ?(?:deg|°)? ?(?:([\d.]+) ?['′] ?)?(?:([\d.]+) ?["″']+)? ?[a-z]*$"""
_HTML_BREAK = r"(?i)\s*(</?(br|p|div|li|tr|td|h\d|blockquote)(\s[^<>]*)?/?>\s*)+"
_HTML_MARKUP = r"(?is)<script\b.*?</script>|<style\b.*?</style>|<!--.*?-->|</?[a-z][a-z0-9]*(\s[^<>]*)?/?>"


class Normalizer:
    """Parses one batch, whose `columns` are by normalised name. An absent column counts as null.

    Attributes:
        values: the parsed columns, by role. `alias` is the owner's name in URLs.
        counts: for each counter, its increment in each row.
        errors: the first error of each row, or null.
    """

    def __init__(self, columns: Columns, row_count: int, schema: Schema) -> None:
        self.columns, self.row_count, self.schema = columns, row_count, schema
        self.cells = {role: columns[name] for role, name in schema.columns.items() if name in columns}
        self.errors = self.nulls = pl.Series(dtype=pl.String).clear(row_count)
        self.values: Columns = {}
        self.counts: Columns = {}

    def parse_records(self, cleaning: Cleaning) -> None:
        """Fill `values` with the columns of RECORDS that the cells decide."""
        schema, values = self.schema, self.values
        is_deleted = self.nulls.is_not_null()
        for name in schema.deletions.keys() & self.columns.keys():
            is_deleted |= flags.match_cells(self.columns[name], schema.deletions[name])
        self._parse_owners(is_deleted | (schema.kind in (Kind.MEMBERSHIP, Kind.DELETED)))
        id_errors = self.errors
        self._parse_groups()
        self.parse_context()
        if tag_columns := [self.columns.get(name, self.nulls) for name in schema.tag_columns]:
            self._clean_tags(*self.split_tags(tag_columns), cleaning)
            is_unstated = pl.select(pl.all_horizontal(each.is_null() for each in tag_columns)).to_series()
            is_unstated &= schema.kind != Kind.TAG
            values["tag_count"] = replace_where(values["tags"].list.len(), is_unstated, None)
        self.counts["deleted"] = is_deleted
        self.errors = replace_where(self.errors, is_deleted, id_errors)  # a deletion needs only its ids
        values["public"] = self.nulls.is_null()
        for name, kind in schema.flags.items():
            values["public"] &= flags.mask_public(self.columns.get(name, self.nulls), kind)
        is_aliased = self.counts["aliased"] & (schema.kind == Kind.PHOTO)
        kinds = pl.when(is_deleted).then(Kind.DELETED).when(is_aliased).then(Kind.ALIASED)
        values["kind"] = pl.select(kinds.otherwise(schema.kind)).to_series()
        if schema.kind != Kind.PHOTO:  # ignore a deleted tag or membership, and a photo that is not deleted
            is_ignored = is_deleted != (schema.kind == Kind.DELETED)
            values["photo_id"] = replace_where(values["photo_id"], is_ignored, None)

    def add_errors(self, masks: Columns) -> None:
        for reason, mask in masks.items():
            self.errors = replace_where(self.errors, mask & self.errors.is_null(), reason)

    def add_item_errors(self, items: pl.DataFrame, masks: Columns, noun: str) -> None:
        """Add the errors of distinct texts to the rows of their `items`; also that of too many items."""
        self.add_errors({f"more than {limits.TAG_COUNT:,} {noun}": self._count(items) > limits.TAG_COUNT})
        for reason in [reason for reason, mask in masks.items() if mask.any()]:
            self.add_errors({reason: self._count(items.filter(masks[reason][items["text"]])) > 0})

    def parse_ids(self, role: str) -> pl.Series:
        ids, errors = text.to_ids(self.cells[role], role) if role in self.cells else (self.nulls, {})
        self.add_errors(errors)
        return ids

    def _count(self, items: pl.DataFrame) -> pl.Series:
        return lists.count_items(items, self.row_count)

    def _match(self, role: str, pattern: str = flags.SET) -> pl.Series:
        cells = self.cells.get(role)
        return self.nulls.is_not_null() if cells is None else flags.match_cells(cells, pattern)

    def _parse_owners(self, is_anonymous: pl.Series) -> None:
        """Set the ids and the URL. Rows in `is_anonymous` need no owner."""
        schema, photo_ids, urls = self.schema, self.parse_ids("photo_id"), self.nulls
        if "url" in self.cells:
            urls = text.trim_text(self.cells["url"])
            is_invalid = (urls.str.len_bytes() > limits.URL_BYTES) | match_regex(urls, text.INVALID)
            urls = replace_where(urls, is_invalid, None)
        if "photo_id" not in schema.columns:
            photo_ids = _extract_id(urls, _PHOTO_GROUP)
        elif (is_page := match_regex(photo_ids, _FLICKR_PAGE)).any():
            urls = replace_where(urls, is_page & urls.is_null(), photo_ids)
            photo_ids = _extract_id(photo_ids, _PHOTO_GROUP).fill_null(photo_ids)
        self.add_errors({"no photo_id": photo_ids.is_null()})
        user_ids = self.nulls.fill_null(schema.user_id) if schema.user_id else self.parse_ids("user_id")
        lacks_user = user_ids.is_null() & (schema.kind != Kind.MEMBERSHIP)
        # Most URLs spell out the user's id, and need no extraction.
        owners = _extract_id(replace_where(urls, match_regex(urls, "@N") & ~lacks_user, None), _OWNER_GROUP)
        user_ids = replace_where(user_ids, lacks_user, owners)
        self.add_errors({"no user_id": user_ids.is_null() & ~is_anonymous})
        self.counts["aliased"] = lacks_user & ~owners.str.contains(f"^{text.NSID}$")
        aliases = text.to_ids(self.cells["alias"])[0].fill_null(owners) if "alias" in self.cells else owners
        self.values |= {"photo_id": photo_ids, "user_id": user_ids, "url": urls, "alias": aliases}

    def _parse_groups(self) -> None:
        items, ids = pl.DataFrame(schema={"row": int, "text": int}), self.nulls
        if (cells := self.cells.get("groups")) is not None:
            groups = lists.split_cells(cells, self.schema.group_separators, lists.WRAPPED)
            items, texts = lists.to_items(groups)
            ids, errors = text.to_ids(texts.str.replace("%40N", "@N"), "a group's id")
            self.add_item_errors(items, errors, "groups")
            items = lists.drop_repeats(items.filter(ids.is_not_null()[items["text"]]), ids)
        self.values["groups"] = lists.to_lists(items, self.row_count, ids)

    def split_tags(self, columns: list[pl.Series]) -> tuple[pl.DataFrame, pl.Series]:
        """Return the owner's tags in `columns`, decoded, in the form of `to_items`."""
        separators, is_url_encoded, wrapped_pattern = self.schema.tag_format
        tags = [lists.split_cells(column, separators, wrapped_pattern, not separators) for column in columns]
        if self.cells.get("spellings", self.nulls).count():  # a photos table that is read again
            spellings = lists.split_cells(self.cells["spellings"], ())
            is_spelt = spellings.list.len().eq_missing(tags[0].list.len())
            tags[:1] = replace_where(tags[0], is_spelt, None), replace_where(spellings, ~is_spelt, None)
        items, texts = lists.to_items(*tags)
        if "alias" in self.values and match_regex(texts, text.AUTHOR_MARKER).any():
            texts, authors = texts.str.splitn(text.AUTHOR_MARKER, 2).struct.unnest()
            items = self._drop_foreign_tags(items, authors)
        texts = text.unescape_entities(text.decode_percent(texts) if is_url_encoded else texts)
        masks = {f"a tag is longer than {limits.TAG_BYTES} bytes": texts.str.len_bytes() > limits.TAG_BYTES}
        masks["its tags are not valid text, or not a whole list"] = match_regex(texts, text.INVALID)
        self.add_item_errors(items, masks, "tags")
        return items, texts

    def _drop_foreign_tags(self, items: pl.DataFrame, authors: pl.Series) -> pl.DataFrame:
        """Remove the tags whose author is not the owner. An id and an alias cannot be compared."""
        authors = _extract_id(authors, _OWNER_GROUP).fill_null(text.trim_text(authors))
        authors = authors.str.to_uppercase()[items["text"]]
        owners = [self.values[role][items["row"]].str.to_uppercase() for role in ("user_id", "alias")]
        is_nsid = authors.str.contains(text.NSID)
        is_comparable = pl.any_horizontal(each.str.contains(text.NSID) == is_nsid for each in owners)
        is_foreign = (is_comparable & ~pl.any_horizontal(map(authors.eq_missing, owners))).fill_null(False)
        self.counts["foreign_tags"] = self._count(items.filter(is_foreign))
        return items.filter(~is_foreign)

    def _clean_tags(self, items: pl.DataFrame, texts: pl.Series, cleaning: Cleaning) -> None:
        """Set each row's distinct clean `tags`, and their first `spellings` if any differs from its tag."""
        items = items.filter(self.errors.is_null()[items["row"]]) if self.errors.count() else items
        is_complex, tags = ~match_regex(texts, SIMPLE_SPELLING), texts.str.to_lowercase()
        tags = tags.str.replace_all("[ '._-]", "") if cleaning == "flickr" else tags
        tags = map_where(texts, is_complex, partial(clean_tag, cleaning=cleaning), tags)
        labels = map_where(texts, is_complex & (tags != texts), partial(_create_label, cleaning))
        listed = text.to_text(self.cells.get("machine_tags", self.nulls))  # as in YFCC100M
        self.counts["machine_tags"] = listed.str.count_matches("=|%3D").fill_null(0)
        if (is_empty := tags == "").any():
            is_machine = is_empty & texts.is_in(list(filter(is_machine_tag, texts.filter(is_empty))))
            self.counts["machine_tags"] += self._count(items.filter(is_machine[items["text"]]))
            self.counts["empty_tags"] = self._count(items.filter((is_empty & ~is_machine)[items["text"]]))
            items = items.filter(~is_empty[items["text"]])
        items = lists.drop_repeats(items, tags)
        has_spellings = self._count(items.filter((tags != labels)[items["text"]])) > 0
        spellings = lists.to_lists(items.filter(has_spellings[items["row"]]), self.row_count, labels)
        self.values["tags"] = lists.to_lists(items, self.row_count, tags)
        self.values["spellings"] = replace_where(spellings, ~has_spellings, None)

    def parse_context(self) -> None:
        """Set the times, the texts and the location. An unreadable value is counted and left null."""
        cells, values, formats = self.cells, self.values, self.schema.time_formats
        for role in cells.keys() & formats.keys():
            values[role], self.counts[f"unreadable {role}"] = parse_times(cells[role], formats[role])
        if "taken_at" in cells:  # Flickr then reports the upload time, or pads a month or a year
            is_vague = self._match("taken_unknown") | self._match("taken_granularity")
            values["taken_at"] = replace_where(values["taken_at"], is_vague, None)
        for role in cells.keys() & {"title", "description"}:
            codes, texts = lists.encode_texts(text.to_text(cells[role]))  # a series of photos repeats them
            texts = text.trim_text(texts)
            if self.schema.tag_format.is_url_encoded:
                texts = replace_where(texts, ~match_regex(texts, " "), partial(text.decode_percent, texts))
            is_unreadable = (texts.str.len_bytes() > limits.TEXT_BYTES) | match_regex(texts, text.INVALID)
            texts = replace_where(texts, is_unreadable, None)
            texts = map_where(texts, match_regex(texts, r"\pM"), partial(unicodedata.normalize, "NFC"))
            if role == "description":
                texts = texts.str.replace_all(_HTML_BREAK, "\n").str.replace_all(_HTML_MARKUP, "")
            values[role] = text.trim_text(text.unescape_entities(texts))[codes]
            self.counts[f"unreadable {role}"] = is_unreadable[codes]
        if cells.keys() >= {"latitude", "longitude"}:
            latitudes, longitudes = self._parse_degrees("latitude"), self._parse_degrees("longitude")
            is_valid = ((latitudes.abs() <= 90) & (longitudes.abs() <= 180)).fill_null(False)
            self.counts["unreadable location"] = latitudes.fill_null(longitudes).is_not_null() & ~is_valid
            is_hidden = ~is_valid | (latitudes == longitudes) & latitudes.is_in([0.0, -1.0])  # placeholders
            is_hidden |= cells.get("geo_public", self.nulls).is_not_null() & ~self._match("geo_public")
            values["latitude"] = replace_where(latitudes, is_hidden, None)
            values["longitude"] = replace_where(longitudes, is_hidden, None)

    def _parse_degrees(self, role: str) -> pl.Series:
        """Return signed float64 degrees: null where missing, infinite where unreadable."""
        texts = self.cells[role] if self.cells[role].dtype == pl.Float64 else text.trim_text(self.cells[role])
        degrees = text.to_numbers(texts)
        if degrees.count() < texts.count():
            parts = texts.str.replace_all(",", ".").str.extract_groups(_SEXAGESIMAL).struct.unnest()
            whole, minutes, seconds = map(text.to_numbers, parts)
            written = whole.fill_null(float("inf")) + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600
            written = replace_where(written, match_regex(texts, r"(?i)^[−-]|([SW]|south|west)$"), -written)
            degrees = replace_where(degrees, degrees.is_null() & texts.is_not_null(), written)
        return replace_where(degrees, self._match(f"{role}_ref", "[SW].*"), -degrees.abs())


def _create_label(cleaning: Cleaning, spelling: str) -> str:
    label = unicodedata.normalize("NFC", spelling).replace("\N{NO-BREAK SPACE}", " ").strip()
    has_controls = not label.isprintable() and "Cc" in map(unicodedata.category, label)
    return clean_tag(spelling, cleaning) if has_controls else label


def _extract_id(urls: pl.Series, group: int) -> pl.Series:
    if not urls.count():
        return urls
    return text.to_ids(urls.str.extract(_FLICKR_PAGE, group).str.replace_all("%40", "@"))[0]
