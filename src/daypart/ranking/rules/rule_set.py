"""The parameters of the rules."""

from typing import NamedTuple, Self

from daypart.schemas.surfaces import Surface


class RuleSet(NamedTuple):
    """The rules of one list. The defaults turn every rule off."""

    cooldown_seconds: float = 0
    demote_dislikes: bool = False
    exclude_explicit: bool = False
    only_unheard: bool = False
    artist_gap: int = 0
    repeat_share: float = 1

    @classmethod
    def from_surface(cls, surface: Surface, default_repeat_share: float) -> Self:
        """Build the rules of `surface`."""
        share = default_repeat_share if surface.repeat_share is None else surface.repeat_share
        return cls(
            cooldown_seconds=60 * surface.cooldown_minutes,
            demote_dislikes=True,
            exclude_explicit=surface.exclude_explicit,
            only_unheard=surface.only_unheard,
            artist_gap=surface.artist_gap,
            repeat_share=share,
        )


NO_RULES = RuleSet()
