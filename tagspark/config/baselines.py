"""Settings for the baselines from the literature. One that is unset is tuned on validation queries."""

from typing import Annotated

from msgspec import Meta

from tagspark.config.sections import Fraction, PositiveInt, Section

ProfileWeight = Annotated[
    Fraction | None,
    Meta(
        description="The weight of the user's own tag frequencies; 0 is the published method.", examples=[0]
    ),
]


class FolkRank(Section, frozen=True):
    damping: Annotated[
        Annotated[float, Meta(gt=0, le=0.95)] | None,
        Meta(description="The share of its weight that a node passes on. Unset: tuned.", examples=[0.7]),
    ] = None
    user_weight: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="The user's share of the preference, against the input tags'.", examples=[0.5]),
    ] = None


class Lda(Section, frozen=True):
    topics: Annotated[
        PositiveInt | None, Meta(description="The topic count. Unset: tuned.", examples=[256])
    ] = None
    prior_weight: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="How many input tags the user's topic mixture counts as.", examples=[1]),
    ] = None
    profile_weight: ProfileWeight = None


class Pitf(Section, frozen=True):
    factors: Annotated[PositiveInt, Meta(description="The dimension of the factors.")] = 64
    regularization: Annotated[
        Fraction | None, Meta(description="The L2 penalty. Unset: tuned.", examples=[0.003])
    ] = None
    profile_weight: ProfileWeight = None
