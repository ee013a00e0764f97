"""Rebuilding the profiles from the events topic, a file or both."""

from contextlib import ExitStack
from pathlib import Path

from daypart.batch.files import ReadOptions, read_events
from daypart.batch.files.ordering import TimeSortedRows
from daypart.batch.progress import show_progress
from daypart.ranking.profiles.events import EventColumns
from daypart.schemas.settings import Settings
from daypart.stream.admin.connect import open_generation
from daypart.stream.admin.rebuild import Rebuild
from daypart.stream.admin.rebuild_result import RebuildResult


async def rebuild_profiles(
    settings: Settings,
    path: Path | None,
    options: ReadOptions,
    *,
    use_topic: bool = True,
    require_catalog: bool = True,
    replace: bool = False,
) -> RebuildResult:
    """Rebuild from the events in `path` and the topic. `replace` permits losing stored events."""
    with ExitStack() as stack:
        # Buffer the whole file first, so that an invalid row starts nothing.
        rows = stack.enter_context(
            TimeSortedRows(read_events(path, settings, options) if path else ())
        )
        bar = stack.enter_context(show_progress(description="Rebuilding", unit=" events"))
        async with open_generation(settings) as live:
            rebuild = Rebuild(live, settings, bar.update)
            chunks = (
                EventColumns.from_frame(rebuild.generation.spec, frame)
                for frame in rows.iter_frames()
            )
            return await rebuild.run(
                chunks, use_topic=use_topic, require_catalog=require_catalog, replace=replace
            )
