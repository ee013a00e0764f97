"""Reading live profiles from synchronous code."""

import asyncio
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor

from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Profile
from daypart.schemas.settings import Settings
from daypart.schemas.summaries import DEFAULT_LIMIT, MAX_LIMIT, ProfileSummaries
from daypart.stream.store import lookup


def read_profile(user_id: str | int, settings: Settings | None = None) -> Profile | None:
    """Read a user's profile from Redis, or None if absent. `settings` defaults to `DAYPART_*`."""
    return _run_coroutine(lookup.read_profile(settings or Settings(), str(user_id)))


def read_profiles(
    user_ids: Iterable[str | int], settings: Settings | None = None, *, limit: int = DEFAULT_LIMIT
) -> ProfileSummaries:
    """Read a summary of each of `user_ids` from Redis, as `POST /v1/profiles` returns it.

    `limit` bounds each list of tracks or artists. `settings` defaults to `DAYPART_*`.
    """
    from daypart.stream.store.summaries import read_summaries  # imports numba

    if isinstance(user_ids, str):
        raise DaypartError("user_ids must be a list of IDs, not one string")
    if not 0 <= limit <= MAX_LIMIT:
        raise DaypartError(f"limit must be from 0 to {MAX_LIMIT}, not {limit}")
    return _run_coroutine(read_summaries(settings or Settings(), list(map(str, user_ids)), limit))


def _run_coroutine[Result](coroutine: Coroutine[None, None, Result]) -> Result:
    # Use a separate thread, because a notebook's thread already runs an event loop.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()
