"""The request and response bodies, with their limits. /openapi.json is generated from them."""

from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import Path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tagspark.server.service import MAX_HISTORY_LENGTH

MAX_BODY_BYTES = 2**20
_MAX_TAG_COUNT = 200

_Id = Annotated[str, Field(min_length=1, max_length=1000)]
# The router matches the percent-encoded path, so that an id may contain a slash.
PathId = Annotated[
    str,
    Path(min_length=1, max_length=1000),
    BeforeValidator(lambda segment: unquote(segment, errors="strict")),
]
BodyId = Annotated[
    _Id,
    BeforeValidator(
        lambda value: str(value) if type(value) is int else value, json_schema_input_type=_Id | int
    ),
]
Tag = Annotated[str, Field(max_length=256)]
Tags = Annotated[list[Tag], Field(max_length=_MAX_TAG_COUNT)]
LongTagList = Annotated[list[Tag], Field(max_length=1000)]
Weight = Annotated[float, Field(gt=0)]
Time = Annotated[
    str,
    Field(max_length=64, description="ISO 8601. Without a time zone, UTC.", examples=["2024-07-14T18:30:00"]),
]


class _Context(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    title: Annotated[str, Field(max_length=1000)] | None = None
    description: Annotated[str, Field(max_length=10_000)] | None = None
    taken_at: Time | None = None
    posted_at: Time | None = None
    latitude: Annotated[float, Field(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=180)] | None = None


class HistoryPhoto(_Context):
    tags: Tags
    photo_id: BodyId | None = None


class SuggestRequest(_Context):
    user: BodyId | None = Field(None, description="The photo's owner, whose private tags may be returned.")
    tags: Tags | Annotated[dict[Tag, Weight], Field(max_length=_MAX_TAG_COUNT)] = Field(
        [], description="The tags so far, as typed; or a mapping of them to their weights."
    )
    system: Tag | None = Field(None, description="By default `ranked`, if the model has it.")
    top: int = Field(10, ge=1, le=100)
    weights: Annotated[list[Weight], Field(max_length=_MAX_TAG_COUNT)] | None = None
    prefix: Tag = Field("", description="The text that is being typed, to complete.")
    exclude: LongTagList = Field([], description="Tags not to suggest.")
    history: list[Tags | HistoryPhoto] = Field(
        [], max_length=MAX_HISTORY_LENGTH, description="Photos newer than the saved ones, oldest first."
    )
    explain: bool = Field(False, description="Fill in each `reason`.")
    photo_id: BodyId | None = Field(None, description="This photo, so that it is not its own evidence.")


class SaveRequest(_Context):
    tags: Tags
    shown_tags: LongTagList = Field([], description="The suggestions that the user saw; only counted.")
    accepted_tags: LongTagList = Field([], description="Those of `shown_tags` that the user chose.")


class Suggestion(BaseModel):
    tag: str
    label: str = Field(description="The spelling to display.")
    score: float
    reason: str | None


class SuggestResponse(BaseModel):
    model: str = Field(description="The id of the model that answered.")
    unknown_tags: list[str]
    suggestions: list[Suggestion]


class HealthResponse(BaseModel):
    status: Literal["ok", "stale"] = Field(description="`stale` while reloading the work directory fails.")
    model: str


class ErrorResponse(BaseModel):
    detail: str
