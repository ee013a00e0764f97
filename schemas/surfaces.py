"""Surfaces: named sets of ranking rules, which a request selects with `surface`."""

from collections.abc import Collection
from functools import cache, partial
from typing import Annotated, NotRequired, Self

from pydantic import AfterValidator, Field, FiniteFloat, TypeAdapter, model_validator
from typing_extensions import TypedDict

from daypart.schemas import limits
from daypart.schemas.config_table import ConfigTable, Fraction, Name
from daypart.schemas.messages import Recommendation, ScorerName, build_adapter


class ScorerChoice(ConfigTable):
    """The keys with which a surface or an experiment's arm selects what scores its lists."""

    scorer: ScorerName | None = None
    weights: Name | None = None  # a published version

    @model_validator(mode="after")
    def _check_scorer_uses_weights(self) -> Self:
        if self.weights and self.scorer not in {None, "blend"}:
            raise ValueError(f"only the scorer 'blend' uses weights, not {self.scorer!r}")
        return self


class Surface(ScorerChoice):
    """A `[surfaces.NAME]` table. A key that is `None` takes the deployment's value."""

    cooldown_minutes: FiniteFloat = Field(default=30, ge=0)
    artist_gap: int = Field(default=0, ge=0, le=limits.ARTIST_GAP)
    exclude_explicit: bool = False
    repeat_share: Fraction | None = None
    only_unheard: bool = False


def _add_discover_surface(surfaces: dict[str, Surface]) -> dict[str, Surface]:
    """Add the built-in `discover`. A table of that name overrides only the keys that it sets."""
    overrides = surfaces.get("discover", Surface()).model_dump(exclude_unset=True)
    return surfaces | {"discover": Surface.model_validate({"only_unheard": True} | overrides)}


Surfaces = Annotated[dict[Name, Surface], AfterValidator(_add_discover_surface)]


def check_surface_name(name: str, names: Collection[str]) -> str:
    """Return `name` if it is one of the configured `names`, or else raise `ValueError`."""
    if name not in names:
        configured = ", ".join(sorted(names))
        raise ValueError(f"{name[:64]!r} is not configured; the surfaces are {configured}")
    return name


@cache
def build_request_adapter(names: frozenset[str]) -> TypeAdapter[Recommendation]:
    """Build a validator of `Recommendation` that rejects a `surface` outside `names`."""
    validator = AfterValidator(partial(check_surface_name, names=names))
    fields = Recommendation.__annotations__ | {
        "surface": NotRequired[Annotated[str, validator] | None]
    }
    return build_adapter(TypedDict("Recommendation", fields))  # type: ignore[operator]
