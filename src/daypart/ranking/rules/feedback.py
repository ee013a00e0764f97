"""Match candidates with their user's feedback."""

import numpy as np

from daypart.ranking.arrays import Bytes, Ints, Records, compile_kernel
from daypart.ranking.key_index import find_slot, index_keys
from daypart.schemas.profile_format import DISLIKE, IMPRESSION, LIKE, UNDISLIKE

IS_DISLIKED, HAS_FEEDBACK = 1, 2


@compile_kernel
def match_feedback(tracks: Ints, bounds: Ints, feedback_bounds: Ints, feedback: Records) -> Bytes:
    """Return the flags of each of `tracks`, which are distinct within a list."""
    flags = np.zeros(len(tracks), np.uint8)
    for i in range(len(bounds) - 1):
        slots, keys = index_keys(tracks[bounds[i] : bounds[i + 1]])
        for record in feedback[feedback_bounds[i] : feedback_bounds[i + 1]]:
            number, event_type = slots[find_slot(slots, keys, record["track"])], record["type"]
            if number and event_type != IMPRESSION:
                index = bounds[i] + number - 1
                flags[index] |= HAS_FEEDBACK | IS_DISLIKED * (event_type == DISLIKE)
                if (event_type == UNDISLIKE) | (event_type == LIKE):
                    flags[index] = HAS_FEEDBACK
    return flags
