"""The demo's lists and profile, as a report."""

from collections import Counter
from collections.abc import Sequence

from daypart.batch.reporting import Cell, Column, Report, Section, Table
from daypart.batch.reporting.profile import build_profile_section
from daypart.demo.dataset import Dataset
from daypart.schemas.messages import Profile, RankedItem, RerankedList

HOURS = {"morning": 8, "night": 1}
_TOP_COUNT = 10


def build_report(dataset: Dataset, profile: Profile, responses: list[RerankedList]) -> Report:
    """Build the report of `profile` and of one response per entry of `HOURS`.

    A further response on the surface `discover` gets a section of its own.
    """
    discovery_sections = [_build_discovery_section(dataset, r) for r in responses[len(HOURS) :]]
    responses = responses[: len(HOURS)]
    upstream = sorted(responses[0]["items"], key=lambda item: item["original_rank"])
    top_items = {response["request_id"]: response["items"][:_TOP_COUNT] for response in responses}

    rows: list[dict[str, Cell]] = [
        {
            "rank": index + 1,
            "upstream": _format_track(dataset, item),
            **{
                period: _format_moved_track(dataset, top[index])
                for period, top in top_items.items()
            },
        }
        for index, item in enumerate(upstream[:_TOP_COUNT])
    ]
    columns = {period: Column(f"At {hour:02}:00, {period}") for period, hour in HOURS.items()}
    text = (
        f"CBMF's top {len(upstream)} ignores the time of day. "
        f"Daypart's `{responses[0]['scorer']}` scorer re-ranks it at two times of day."
        + _describe_style_match(dataset, upstream[:_TOP_COUNT], top_items)
    )
    lists = Section(f"One list for {profile['user_id']}", text, [Table("lists", rows, columns)])
    sections = [build_profile_section(profile), lists, *discovery_sections]
    return Report("Daypart demo", dataset.description, sections=sections)


def _build_discovery_section(dataset: Dataset, response: RerankedList) -> Section:
    items, user_id = response["items"], response["user_id"]
    rows: list[dict[str, Cell]] = [
        {"rank": rank, "track": _format_moved_track(dataset, item)}
        for rank, item in enumerate(items[:_TOP_COUNT], 1)
    ]
    text = f"The surface `discover` keeps the {len(items)} candidates that are new to {user_id}."
    return Section(f"New music for {user_id}", text, [Table("discovery", rows)])


def _format_track(dataset: Dataset, item: RankedItem) -> str:
    return f"{item['track_id']} {dataset.styles.get(item['track_id'], '')}".strip()


def _format_moved_track(dataset: Dataset, item: RankedItem) -> str:
    return f"{_format_track(dataset, item)} (was {item['original_rank']})"


def _describe_style_match(
    dataset: Dataset, upstream: list[RankedItem], top_items: dict[str, list[RankedItem]]
) -> str:
    """Count the tracks of a synthetic user's preferred styles, before and after re-ranking."""
    if not dataset.synthetic:
        return ""

    def count_styles(items: Sequence[RankedItem]) -> Counter[str]:
        return Counter(dataset.styles[item["track_id"]] for item in items)

    listener = dataset.listeners[0]
    preferred = dataset.synthetic.listeners().set_index("user_id").loc[listener].to_dict()
    return "".join(
        f" {listener}'s {period} style is {preferred[period]}: "
        f"{count_styles(upstream)[preferred[period]]} of "
        f"the top {_TOP_COUNT} before, {count_styles(top)[preferred[period]]} after."
        for period, top in top_items.items()
    )
