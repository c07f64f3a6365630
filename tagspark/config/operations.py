"""Settings for scheduled runs."""

from typing import Annotated

from msgspec import Meta

from tagspark.config.sections import Section


class Gate(Section, frozen=True):
    max_shrink: Annotated[
        float, Meta(ge=0, le=1, description="Refuse when photos or users fell by more than this share.")
    ] = 0.2
    max_bad: Annotated[
        float, Meta(ge=0, le=1, description="Refuse when more than this share of the records was bad.")
    ] = 0.05
    max_drop: Annotated[
        float, Meta(ge=0, description="Refuse when P@5 fell by more than this many standard errors.")
    ] = 2.5
    max_turned_public: Annotated[
        float,
        Meta(ge=0, le=1, description="Refuse when over this share of private photos turned public."),
    ] = 0.01
    recent_runs: Annotated[
        int, Meta(ge=1, le=100, description="Compare with the best of this many published runs.")
    ] = 10


class Refresh(Section, frozen=True):
    keep: Annotated[int, Meta(ge=1, description="How many models and evaluations to keep.")] = 3
    max_age: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(
            description="Fail if the newest file of the dumps is older than this many hours.", examples=[36]
        ),
    ] = None
    lease_seconds: Annotated[
        float, Meta(gt=0, description="A dead job's remote lock or reader lease expires after this long.")
    ] = 120.0
