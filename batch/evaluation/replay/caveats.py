"""The caveats that apply to one replay."""

from daypart.batch.evaluation.metrics import LAMBDAS
from daypart.batch.evaluation.replay.comparison import ALL, CENTROIDS, FAMILIAR, NEW, Comparison
from daypart.batch.evaluation.replay.first_stage import GeneratedRequests
from daypart.schemas.epoch import to_datetime

_MIN_USERS = 30  # with fewer, bootstrap intervals are too narrow


def describe_unscored(comparison: Comparison) -> str:
    """Say why no request was scored."""
    if not comparison.log.requests:
        cause = "No request is in this period"
    elif not comparison.has_known_users:
        cause = "No request has a user_id that is in the events"
    else:
        cause = "No request was followed by a relevant play of its listener"
    return " ".join([f"{cause}, so there is nothing to score.", *_list_warnings(comparison)])


def list_caveats(
    comparison: Comparison, scorer: str, fitted_until: int | None
) -> tuple[list[str], list[str]]:
    """Return the caveats that change the meaning of `scorer`'s gain, and then the others."""
    major = _list_warnings(comparison)
    if isinstance(comparison.log.requests, GeneratedRequests):
        major.append(
            "The upstream order is made up: this run had no real requests, so a simple recommender "
            "stood in for yours. The gain over yours may be smaller."
        )
    if fitted_until is not None and comparison.first_request_ms < fitted_until:
        time = f"{to_datetime(fitted_until + 999):%Y-%m-%dT%H:%M:%SZ}"
        major.append(
            "These weights were fitted on part of the scored period, which overestimates blend: "
            f"score what came later with --since {time.removesuffix('T00:00:00Z')}."
        )
    if not comparison.perfect_ndcg_sum:
        major.append("No list has a track that was then played; check the requests' track IDs.")
    if {FAMILIAR, NEW} <= comparison.splits.keys():
        familiar, new = (comparison.estimates[split][scorer]["gain"] for split in (FAMILIAR, NEW))
        if familiar.low > 1 and not new.low > 1:
            major.append("The gain is in repeats; --surface discover measures new music alone.")
    return major, _list_minor_caveats(comparison)


def _list_warnings(comparison: Comparison) -> list[str]:
    return [f"{text[0].upper()}{text[1:]}." for text in comparison.log.warnings]


def _list_minor_caveats(comparison: Comparison) -> list[str]:
    settings, user_count = comparison.log.spec.settings, len(comparison.statistics.users)
    caveats = [
        "A replay rewards predicting what was played. It can't show how listeners would have "
        "responded to another order: run an experiment to measure that."
    ]
    if user_count < _MIN_USERS:
        listeners = "one listener" if user_count == 1 else f"{user_count} listeners"
        caveats.append(f"The log has only {listeners}, so others may differ beyond the intervals.")
    if comparison.log.relevance.count_recent:
        caveats.append("Repeats within the cooldown count as relevant, though it ranks them last.")
    for name in sorted(filter(None, comparison.surfaces)):
        if (version := settings.surfaces[name].weights) not in {None, comparison.weights.version}:
            caveats.append(f"The surface {name} names weights {version}; give them with --weights.")
    if not comparison.statistics.has_zones:
        caveats.append(f"The events name no time zone, so {settings.time_zone} is assumed.")
    if not comparison.has_centroids:
        return [*caveats, "No audio features are known, so personal and global are omitted."]
    curve = comparison.grid[[*CENTROIDS].index("personal")] / comparison.scored_count
    best, weight = max(zip(curve, LAMBDAS, strict=True))
    if weight and best > comparison.estimates[ALL]["blend"]["ndcg"].value + 5e-5:
        caveats.append(
            f"The scorer personal reaches {best:.4f} at λ = {weight:g}, chosen in hindsight; "
            "`daypart fit` adapts blend to a log."
        )
    return caveats
