"""Assign users to the holdout and to experiment arms, by hashes that every worker agrees on."""

from xxhash import xxh3_64_intdigest

from daypart.schemas.experiments import Experiment


def is_held_out(user_id: str, share: float) -> bool:
    """Return whether `user_id` hashes into the holdout `share`. A larger share is a superset."""
    return share > 0 and _hash_text(f"holdout:{user_id}") < share * 2**64


def assign_arm(user_id: str, experiment: Experiment) -> str | None:
    """Return the arm of `user_id`, or None if the user is beyond the arms' total share.

    The experiment's name salts the hash, and the arms take consecutive ranges in their order.
    """
    position = _hash_text(f"experiment:{experiment.name}:{user_id}") / 2**64
    for name, arm in experiment.arms.items():
        if position < arm.share:
            return name
        position -= arm.share
    return None


def _hash_text(text: str) -> int:
    return xxh3_64_intdigest(text.encode())
