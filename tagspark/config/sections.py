"""The sections of the settings for training and inference."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tagspark.cleaning import Cleaning

TermFrequency = Literal["binary", "total", "log", "log1p", "bm25", "harmony", "gaussian"]
PositiveInt = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Fields are `Annotated[type, Meta(description=...)]`; conf/tagspark.toml is generated from them."""


class Tags(Section, frozen=True):
    clean: Annotated[
        Cleaning,
        Meta(description='"flickr" keeps letters, marks and digits; "plain" keeps c++ and c# apart.'),
    ] = "flickr"


class Vocabulary(Section, frozen=True):
    min_users: Annotated[
        PositiveInt, Meta(description="Share a tag or spelling that this many users have on public photos.")
    ] = 2
    max_tags: Annotated[PositiveInt, Meta(description="The maximum size of the shared vocabulary.")] = 100_000
    blocklist: Annotated[tuple[str, ...], Meta(description="Tags that are never shared between users.")] = ()


class Vectors(Section, frozen=True):
    tf: Annotated[
        TermFrequency | Annotated[tuple[TermFrequency, ...], Meta(min_length=1)],
        Meta(
            description="binary, total, log, log1p, bm25, harmony or gaussian. "
            "Of a list, `evaluate` compares all and `build` uses the first."
        ),
    ] = "binary"
    alpha: Annotated[
        Annotated[float, Meta(ge=-1, le=100)] | Literal["zero", "sqrt", "natural", "square", "fitted"],
        Meta(description='The α of "harmony": a number, zero, sqrt, natural, square, or fitted.'),
    ] = 0.5
    k1: Annotated[float, Meta(gt=0, description='The term-frequency saturation of "bm25".')] = 1.2
    b: Annotated[Fraction, Meta(description='The length normalisation of "bm25".')] = 0.75

    @property
    def tfs(self) -> tuple[TermFrequency, ...]:
        return self.tf if isinstance(self.tf, tuple) else (self.tf,)


class Neighbours(Section, frozen=True):
    count: Annotated[int, Meta(ge=1, le=1000, description="The number of nearest users or groups.")] = 10
    expansion_weight: Annotated[
        float, Meta(gt=0, description="The divisor of the input tags' weights in the search vector.")
    ] = 0.8
    divide_by_idf: Annotated[bool, Meta(description="Divide a tag's votes by its IDF.")] = True


class Svd(Section, frozen=True):
    rank: Annotated[
        PositiveInt | Annotated[tuple[PositiveInt, ...], Meta(min_length=1)],
        Meta(
            description="The component count. Of a list, `evaluate` compares all and `build` uses the first."
        ),
    ] = 1000
    solver: Annotated[
        Literal["sketch", "exact"], Meta(description='"sketch" is randomised and fast; "exact" is Lanczos.')
    ] = "sketch"
    rounds: Annotated[PositiveInt, Meta(description='The iteration count of "sketch".')] = 4

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.rank if isinstance(self.rank, tuple) else (self.rank,)


class Concept(Section, frozen=True):
    weight: Annotated[
        Literal["magnitude", "signed"],
        Meta(description='How the search tags weight a component; "signed" is Garg and Weber\'s form.'),
    ] = "magnitude"


class Blend(Section, frozen=True):
    weight: Annotated[
        Fraction | None,
        Meta(description="λ, the neighbours' weight in a blend. Unset: tuned.", examples=[0.3]),
    ] = None


class Ranker(Section, frozen=True):
    queries: Annotated[PositiveInt, Meta(description="The maximum number of training queries.")] = 60_000


class Build(Section, frozen=True):
    systems: Annotated[
        tuple[str, ...], Meta(description="The systems to train. Empty: all that the corpus supports.")
    ] = ()
    shards: Annotated[
        PositiveInt | None, Meta(description="The shard count. Unset: by size in bytes.", examples=[16])
    ] = None


class Recommend(Section, frozen=True):
    batch: Annotated[
        PositiveInt, Meta(description="The number of queries per round of a neighbour search.")
    ] = 50_000


class Harmony(Section, frozen=True):
    form: Annotated[
        Literal["sequence", "binomial"],
        Meta(description='The distribution to fit. Roelleke\'s range of α applies only to "binomial".'),
    ] = "sequence"
    trials: Annotated[
        Annotated[int, Meta(ge=2, le=10_000_000)] | None,
        Meta(
            description="n; a fit raises it to its largest count. "
            "Unset: for a user, their tag set count; for a tag, the maximum of that over all users.",
            examples=[400],
        ),
    ] = None
    min_support: Annotated[
        PositiveInt,
        Meta(description="A fit has enough data with this many users of a tag, or tags of a user."),
    ] = 10


class Demo(Section, frozen=True):
    scale: Annotated[float, Meta(gt=0, description="The corpus's scale; 1 is 84,547 users.")] = 0.004
