"""Tabulate a profile's centroids."""

from daypart.batch.reporting import Cell, Column, Section, Table
from daypart.schemas.messages import ConditionProfile, Profile

_MAX_FEATURE_ROWS = 24  # --json prints all of an embedding
_TIME_OF_DAY_SORT_KEYS = {"morning": "0", "afternoon": "1", "evening": "2", "night": "3"}


def build_profile_section(profile: Profile) -> Section:
    """Build a section with one table of centroids for each context of `profile`."""
    tables = [_build_centroid_table(*item) for item in profile["conditions"].items()]
    text = f"{profile['events']:,} events. " + (
        "Each column is a centroid: the mean of the scaled features of the plays in it."
        if tables
        else "No play had features, so there are no centroids."
    )
    return Section(f"Profile of {profile['user_id']}", text, tables)


def _build_centroid_table(context: str, conditions: dict[str, ConditionProfile]) -> Table:
    names = sorted(conditions, key=lambda name: _TIME_OF_DAY_SORT_KEYS.get(name, name))
    rows: list[dict[str, Cell]] = [
        {"": "plays", **{name: conditions[name]["plays"] for name in names}}
    ]
    for feature in list(conditions[names[0]]["centroid"])[:_MAX_FEATURE_ROWS]:
        rows.append(
            {"": feature, **{name: conditions[name]["centroid"][feature] for name in names}}
        )
    columns = {"": Column(context)} | {name: Column(name, ".2f") for name in names}
    return Table(context, rows, columns)
