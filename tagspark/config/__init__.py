"""Typed settings: the defaults, then a TOML file, then `key=value` assignments."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from tagspark.config import baselines, sections
from tagspark.config.evaluation import SWEEPABLE_PREFIXES, Evaluate, Study, expand_overrides
from tagspark.config.ingest import Ingest
from tagspark.config.operations import Gate, Refresh
from tagspark.errors import InputError, unknown


class Settings(sections.Section, frozen=True):
    seed: Annotated[int, Meta(ge=0, lt=2**31, description="The seed of all random sampling.")] = 0
    tags: sections.Tags = field(default_factory=sections.Tags)
    ingest: Ingest = field(default_factory=Ingest)
    vocabulary: sections.Vocabulary = field(default_factory=sections.Vocabulary)
    vectors: sections.Vectors = field(default_factory=sections.Vectors)
    neighbours: sections.Neighbours = field(default_factory=sections.Neighbours)
    svd: sections.Svd = field(default_factory=sections.Svd)
    concept: sections.Concept = field(default_factory=sections.Concept)
    blend: sections.Blend = field(default_factory=sections.Blend)
    ranker: sections.Ranker = field(default_factory=sections.Ranker)
    folkrank: baselines.FolkRank = field(default_factory=baselines.FolkRank)
    lda: baselines.Lda = field(default_factory=baselines.Lda)
    pitf: baselines.Pitf = field(default_factory=baselines.Pitf)
    build: sections.Build = field(default_factory=sections.Build)
    recommend: sections.Recommend = field(default_factory=sections.Recommend)
    evaluate: Evaluate = field(default_factory=Evaluate)
    study: Study = field(default_factory=Study)
    harmony: sections.Harmony = field(default_factory=sections.Harmony)
    gate: Gate = field(default_factory=Gate)
    refresh: Refresh = field(default_factory=Refresh)
    demo: sections.Demo = field(default_factory=sections.Demo)

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted key, as JSON values."""
        return dict(_flatten(msgspec.json.decode(msgspec.json.encode(self))))

    def with_overrides(self, overrides: Mapping[str, Any]) -> Settings:
        """Return a validated copy with the values of `overrides`, by dotted key."""
        values = self.flat()
        for key, value in expand_overrides(overrides).items():
            if key not in values:
                raise unknown("setting", key, values)
            values[key] = _split_list(value) if key in _LIST_KEYS else value
        nested: dict[str, Any] = {}
        for key, value in values.items():
            *section_names, name = key.split(".")
            table = nested
            for section in section_names:
                table = table.setdefault(section, {})
            table[name] = value
        try:
            return msgspec.convert(nested, Settings)
        except msgspec.ValidationError as error:
            raise _convert_validation_error(error, values) from None

    def get_sweeps(self) -> dict[str, list[float]]:
        """Return the validated values of `evaluate.sweep`, by dotted key."""
        sweeps: dict[str, list[float]] = {}
        options = self.evaluate
        for assignment in options.sweep:
            key, value = next(iter(read_overrides(assignments=[assignment]).items()), ("", None))
            if not key.startswith(SWEEPABLE_PREFIXES) or not isinstance(value, int | float):
                raise InputError(
                    f"cannot sweep {assignment}: give a numeric model setting, evaluate.given or seed"
                )
            self.with_overrides({key: value})
            if key == "evaluate.given" and value > max(options.min_tags - 1, options.given):
                raise InputError(f"cannot sweep {assignment}: raise evaluate.min_tags above that value")
            sweeps.setdefault(key, []).append(value)
        return sweeps

    def holding(
        self,
        stored_settings: Mapping[str, Any],
        section_names: Iterable[str],
        artifact_name: str,
        overridden_keys: Iterable[str],
    ) -> Settings:
        """Return a copy with these sections from `stored_settings`. A conflicting override is an error."""
        values = self.flat()
        fixed = {key: value for key, value in stored_settings.items() if key.split(".")[0] in section_names}
        for key in overridden_keys:
            if key in fixed and values[key] != fixed[key]:
                job = "ingest" if key.startswith("tags.") else "build"
                raise InputError(
                    f"{key} is {fixed[key]!r} in the {artifact_name}; to change it, set it for `{job}`"
                )
        return self.with_overrides(fixed)


def read_overrides(config: Path | None = None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """Parse a TOML file, then `key=value` assignments, into values by dotted key. The last one wins."""
    overrides = dict(_flatten(_read_toml(config))) if config else {}
    for assignment in assignments:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise InputError(f"--set takes key=value, such as svd.rank=100, not {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            # An unquoted string, or a list of them, since shells strip the quotes of ["a","b"].
            value = _split_list(text[1:-1]) if re.fullmatch(r"\[.+\]", text) else assignment.partition("=")[2]
        overrides.update(_flatten({key: value}))
    return overrides


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the settings in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _split_list(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _convert_validation_error(error: msgspec.ValidationError, values: Mapping[str, Any]) -> InputError:
    reason, _, location = str(error).partition(" - at `$.")
    key = re.split(r"[`\[]", location)[0]
    if key not in values:
        return InputError(f"invalid settings: {error}")
    return InputError(f"{key} cannot be {values[key]!r}: {reason}. {get_setting_metadata()[key].description}")


def get_setting_metadata(section: type[sections.Section] = Settings, prefix: str = "") -> dict[str, Meta]:
    """Return each dotted key's description and examples."""
    metadata: dict[str, Meta] = {}
    for setting in msgspec.structs.fields(section):
        if isinstance(setting.type, type) and issubclass(setting.type, sections.Section):
            metadata |= get_setting_metadata(setting.type, f"{prefix}{setting.name}.")
        else:
            metadata[prefix + setting.name] = setting.type.__metadata__[-1]
    return metadata


_LIST_KEYS = {key for key, default in Settings().flat().items() if isinstance(default, list)}
