"""Atomic output files. To add a table format, list its serializer in `SERIALIZERS`."""

import gzip
import lzma
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import orjson
import pandas as pd
import pyarrow as pa

from daypart.batch.files.formats import PARSERS
from daypart.batch.files.header import FORMULA
from daypart.batch.files.numeric import NUMBER
from daypart.batch.files.sources import split_suffixes
from daypart.schemas.errors import DaypartError

type Target = str | os.PathLike[str]
_CHUNK_ROWS = 1 << 16


def check_output(path: Target, inputs: Iterable[object] = ()) -> None:
    """Raise `DaypartError` if `path` is a directory, has no parent or is among `inputs`."""
    target = Path(path)
    if target.is_dir():
        raise DaypartError(f"{path} is a directory; name a file to write")
    if not target.resolve().parent.is_dir():
        raise DaypartError(f"can't write {path}: there is no directory {target.parent}")
    if not target.is_file():
        return
    for source in (Path(item) for item in inputs if isinstance(item, str | os.PathLike)):
        if source.resolve() in target.resolve().parents or (
            source.exists() and source.samefile(target)
        ):
            raise DaypartError(f"{path} is an input; write to another file")


@contextmanager
def open_output(path: Target, inputs: Iterable[object] = ()) -> Iterator[IO[bytes]]:
    """Open a binary file, compressed by its suffix, that atomically replaces `path` on success.

    `path` must not be one of `inputs`, or a file inside one. `-` is standard output.
    """
    if os.fspath(path) in {"-", "/dev/stdout"}:
        yield sys.stdout.buffer
        return
    check_output(path, inputs)
    codec = split_suffixes(os.fspath(path))[1]
    with _open_atomic(Path(path)) as file, _open_compressor(file, codec) as stream:
        yield stream


@contextmanager
def _open_atomic(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # a pipe, or a device such as /dev/null
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    temp_path = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.part")
    try:
        temp_path.touch(target.stat().st_mode & 0o777 | 0o200 if target.exists() else 0o666, False)
    except OSError as error:
        raise DaypartError(f"can't write {path}: {error.strerror}") from None
    try:
        with temp_path.open("wb") as file:
            yield file
        temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)


def _open_compressor(file: IO[bytes], codec: str | None) -> Any:
    if codec == "gzip":
        return gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0)
    if codec == "xz":
        return lzma.LZMAFile(file, "wb")
    return pa.CompressedOutputStream(file, codec) if codec else nullcontext(file)


def write_table(frame: pd.DataFrame, path: Target, inputs: Iterable[object] = ()) -> None:
    """Write `frame` through `open_output`, in the format that `path` names, or else as CSV."""
    suffix = split_suffixes(os.fspath(path))[0]
    if suffix not in SERIALIZERS and suffix in {*PARSERS, ".zip"}:
        raise DaypartError(f"can't write {suffix} files; name a .csv, .jsonl or .parquet file")
    with open_output(path, inputs) as file:
        for block in SERIALIZERS.get(suffix, _serialize_csv)(frame):
            file.write(block)


def _serialize_json(frame: pd.DataFrame) -> Iterator[bytes]:
    yield orjson.dumps(pa.Table.from_pandas(frame, preserve_index=False).to_pylist()) + b"\n"


def _serialize_json_lines(frame: pd.DataFrame) -> Iterator[bytes]:
    for batch in pa.Table.from_pandas(frame, preserve_index=False).to_batches(_CHUNK_ROWS):
        yield b"".join(orjson.dumps(record) + b"\n" for record in batch.to_pylist())


def _serialize_csv(frame: pd.DataFrame, separator: str = ",") -> Iterator[bytes]:
    names = _escape_formulas(pd.Series(frame.columns, dtype="str")).tolist()
    for start in range(0, max(len(frame), 1), _CHUNK_ROWS):
        chunk = frame.iloc[start : start + _CHUNK_ROWS]
        chunk = chunk.apply(_escape_formulas) if len(chunk) else chunk
        header = False if start else names
        yield chunk.to_csv(sep=separator, header=header, index=False, lineterminator="\n").encode()


def _escape_formulas(column: pd.Series[Any]) -> pd.Series[Any]:
    """Prefix spreadsheet formulas with an apostrophe, which the reader removes."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.astype("str")
    is_formula = text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


SERIALIZERS: dict[str, Callable[[pd.DataFrame], Iterable[bytes]]] = {  # by file suffix
    **dict.fromkeys([".csv", ".txt"], _serialize_csv),
    ".tsv": partial(_serialize_csv, separator="\t"),
    ".json": _serialize_json,
    **dict.fromkeys([".jsonl", ".ndjson"], _serialize_json_lines),
    **dict.fromkeys([".parquet", ".pq"], lambda frame: [frame.to_parquet(index=False)]),
}
