"""`daypart export`: the retained topics as Parquet."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json
from xxhash import xxh3_64_intdigest

from daypart.batch.files import export_format, open_output
from daypart.ranking.features import FeatureSet
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.admin.retained import RetainedMessages
from daypart.stream.kafka.broker import KafkaBroker

_ROW_GROUP_BYTES = 16 << 20
_REDELIVERY_WINDOW = 200_000  # lists; a redelivered request follows its original closely


class ExportResult(NamedTuple):
    """The rows of each file, and the skipped messages: `invalid`, or of `erased` users."""

    events: int
    served: int
    tracks: int
    invalid: int
    erased: int


def export_topics(settings: Settings, output_directory: Path) -> ExportResult:
    """Write the files of `export_format`. Earlier ones are replaced only once all is read."""
    if output_directory.exists() and not output_directory.is_dir():
        raise DaypartError(f"{output_directory} is a file, and an export needs a directory")
    output_directory.mkdir(parents=True, exist_ok=True)
    with (
        open_output(output_directory / export_format.EVENTS_FILE) as events_file,
        open_output(output_directory / export_format.SERVED_FILE) as served_file,
        open_output(output_directory / export_format.TRACKS_FILE) as tracks_file,
    ):
        return asyncio.run(_write_files(settings, events_file, served_file, tracks_file))


@contextmanager
def open_temporary_export(settings: Settings) -> Iterator[tuple[Path, ExportResult]]:
    """Export to a directory that is deleted after the block."""
    with TemporaryDirectory(prefix="daypart-export-") as name:
        yield Path(name), export_topics(settings, Path(name))


async def _write_files(
    settings: Settings, events_file: IO[bytes], served_file: IO[bytes], tracks_file: IO[bytes]
) -> ExportResult:
    broker = KafkaBroker(settings)
    await broker.create_topics()
    messages = await RetainedMessages.load(broker, settings)
    # Lists come first, so that the events cover the time up to the last list.
    served_count = await _write_tables(served_file, _read_served_tables(messages))
    event_count = await _write_tables(events_file, _read_event_tables(messages))
    track_count = await _write_tables(tracks_file, _read_track_tables(messages, settings))
    return ExportResult(
        event_count, served_count, track_count, messages.invalid_count, messages.erased_count
    )


async def _write_tables(file: IO[bytes], tables: AsyncIterator[pa.Table]) -> int:
    """Write `tables`, whose first is empty and gives the schema. Return the row count."""
    pending, row_count = await anext(tables), 0
    with pq.ParquetWriter(file, pending.schema, compression="zstd") as writer:
        async for table in tables:
            pending, row_count = pa.concat_tables([pending, table]), row_count + len(table)
            if pending.nbytes >= _ROW_GROUP_BYTES:
                writer.write_table(pending)
                pending = pending.schema.empty_table()
        writer.write_table(pending)
    return row_count


async def _read_event_tables(messages: RetainedMessages) -> AsyncIterator[pa.Table]:
    yield export_format.build_event_table([])
    async for events in messages.scan_events():
        yield export_format.build_event_table(events)


async def _read_served_tables(messages: RetainedMessages) -> AsyncIterator[pa.Table]:
    """Yield each list once, even if a redelivery made a worker serve its request again."""
    yield export_format.build_served_table([])
    recent_hashes = OrderedDict[int, None]()
    async for served_lists in messages.scan_served_lists():
        distinct_lists = []
        for served in served_lists:
            if (request_hash := xxh3_64_intdigest(to_json(served["request"]))) not in recent_hashes:
                distinct_lists.append(served)
                recent_hashes[request_hash] = None
                if len(recent_hashes) > _REDELIVERY_WINDOW:
                    recent_hashes.popitem(last=False)
        yield export_format.build_served_table(distinct_lists)


async def _read_track_tables(
    messages: RetainedMessages, settings: Settings
) -> AsyncIterator[pa.Table]:
    """Yield the last version of each track that is not deleted. Only the IDs stay in memory."""
    features = FeatureSet(settings)
    yield (empty_table := export_format.build_track_table([], features))
    last_rows, row_count = dict[str, int](), 0
    with TemporaryFile() as spill_file:
        with pa.ipc.new_stream(spill_file, empty_table.schema) as writer:
            async for changes in messages.scan_track_changes():
                for track_id, track in changes:
                    last_rows[track_id] = row_count if track else -1
                    row_count += track is not None
                writer.write(
                    export_format.build_track_table([t for _, t in changes if t], features)
                )
        is_last = np.zeros(row_count + 1, bool)  # a deleted track indexes the extra element
        is_last[list(last_rows.values())] = True
        spill_file.seek(0)
        for batch in pa.ipc.open_stream(spill_file):
            yield pa.table(batch.filter(is_last[: len(batch)]))
            is_last = is_last[len(batch) :]
