"""A stable external merge sort by timestamp, on Arrow's sort kernel and IPC format.

DuckDB 2.0 is worse for users. On 3 million events, with `memory_limit` 256 MB, it took 6.6 CPU
seconds and 552 MB against 6.1 and 336 MB, and spilled 287 MB to named files, which a killed
process leaves behind.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    import pandas as pd

RUN_BYTES = 96 << 20
BLOCKS_PER_RUN = 128  # the merge holds about one block of each run
CHUNK_ROWS = 1 << 16
CHUNK_BYTES = 16 << 20
_BLOCK_INDEX = "block index"  # breaks ties, since blocks are written in input order

_concat_tables = partial(pa.concat_tables, promote_options="permissive")


def sort_by_time(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Consume `frames`, then yield their rows in chunks, sorted by `timestamp`."""
    with TimeSortedRows(frames) as rows:
        yield from rows.iter_frames()


class TimeSortedRows(ExitStack):
    """The rows of `frames` sorted by `timestamp`, ties in input order, to iterate repeatedly.

    Input beyond `run_bytes` spills to unlinked temporary files, which the `with` block closes.
    A column that only some frames have is "" or NaN in the other rows.
    """

    def __init__(self, frames: Iterable[pd.DataFrame], run_bytes: int = RUN_BYTES) -> None:
        super().__init__()
        self._schema, self._row_count = pa.schema([]), 0
        self._chunks: list[pa.Table | _SpilledTable] = []
        run, run_size, blocks = [], 0, list[_SpilledTable]()
        with TemporaryFile() as run_file:
            for frame in filter(len, frames):
                table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
                run.append(table.replace_schema_metadata())
                schemas = [self._schema, run[-1].schema]
                self._schema = pa.unify_schemas(schemas, promote_options="permissive")
                self._row_count += len(table)
                if (run_size := run_size + table.nbytes) >= run_bytes:
                    blocks += _spill_run(run, run_file)
                    run, run_size = [], 0
            if blocks:
                blocks += _spill_run(run, run_file) if run else []
                run.clear()
                file = self.enter_context(TemporaryFile())  # noqa: SIM115
                self._chunks = [_SpilledTable(chunk, file) for chunk in _merge_blocks(blocks)]
            elif run:
                self._chunks = _split_table(_sort_run(run))
        self.columns: list[str] = self._schema.names

    def __len__(self) -> int:
        return self._row_count

    def iter_frames(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield non-empty chunks with `columns`, or with all columns."""
        names = [name for name in self.columns if columns is None or name in columns]
        for chunk in self._chunks:
            table = _concat_tables([self._schema.empty_table(), chunk.select(names)]).select(names)
            frame = table.to_pandas(use_threads=False)
            yield frame.fillna(
                {n: "" for n in names if table[n].null_count and frame[n].dtype == "str"}
            )


class _SpilledTable:
    """A sorted `table`, appended to `file` as an Arrow IPC stream."""

    def __init__(self, table: pa.Table, file: IO[bytes]) -> None:
        self.first_timestamp, self.column_names = table["timestamp"][0].as_py(), table.column_names
        self._file, self._offset = file, file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(file, table.schema, options=options) as writer:
            writer.write_table(table)
        file.flush()
        self._size = file.tell() - self._offset

    def select(self, columns: Sequence[str]) -> pa.Table:
        fields = [index for index, name in enumerate(self.column_names) if name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        stream = os.pread(self._file.fileno(), self._size, self._offset)
        return pa.ipc.open_stream(stream, options=options).read_all()


def _sort_run(tables: list[pa.Table]) -> pa.Table:
    run = _concat_tables(tables)
    is_sorted = pc.all(pc.less_equal(run["timestamp"][:-1], run["timestamp"][1:])).as_py()
    return run if is_sorted else run.sort_by("timestamp")  # which copies every column


def _spill_run(tables: list[pa.Table], file: IO[bytes]) -> list[_SpilledTable]:
    return [_SpilledTable(block, file) for block in _split_table(_sort_run(tables), BLOCKS_PER_RUN)]


def _merge_blocks(blocks: list[_SpilledTable]) -> Iterator[pa.Table]:
    """Read `blocks` in the order of their first rows. Rows before the next block are final."""
    pending: list[pa.Table] = []
    sort_keys = [("timestamp", "ascending"), (_BLOCK_INDEX, "ascending")]
    for timestamp, index in sorted((block.first_timestamp, i) for i, block in enumerate(blocks)):
        if len(pending) > max(len(blocks) // BLOCKS_PER_RUN, 16):
            table = _concat_tables(pending)
            is_tie = (pc.field("timestamp") == timestamp) & (pc.field(_BLOCK_INDEX) < index)
            keys = table.select(["timestamp", _BLOCK_INDEX])
            final_count = len(keys.filter((pc.field("timestamp") < timestamp) | is_tie))
            order = pc.sort_indices(keys, sort_keys)
            pending = [table.take(order[final_count:])]
            yield from _split_table(table.drop_columns(_BLOCK_INDEX).take(order[:final_count]))
        block = blocks[index].select(blocks[index].column_names)
        pending.append(block.append_column(_BLOCK_INDEX, pa.repeat(index, len(block))))
    yield from _split_table(_concat_tables(pending).sort_by(sort_keys).drop_columns(_BLOCK_INDEX))


def _split_table(table: pa.Table, slice_count: int | None = None) -> list[pa.Table]:
    """Split into about `slice_count` slices, by default within CHUNK_ROWS and CHUNK_BYTES."""
    slice_count = slice_count or 1 + max(len(table) // CHUNK_ROWS, table.nbytes // CHUNK_BYTES)
    size = len(table) // slice_count + 1
    return [table.slice(start, size) for start in range(0, len(table), size)]
