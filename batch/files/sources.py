"""Open a source (file, directory, zip or DataFrame), decompress it and select its parser."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from daypart.batch.files.formats import PARSERS, parse_dataframe, parse_parquet, parse_text
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Rows
from daypart.batch.progress import show_progress

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
# The event files of known downloads, which contain other files too, in order of precedence.
_DOWNLOAD_PATTERNS = (
    r"context_content_features\.csv.*",
    r"(Streaming_History_Audio.*|endsong.*)\.json",
    r"StreamingHistory(_music_)?\d*\.json",
    r"listens/\d{4}/\d+\.jsonl",
    r"Apple Music Play Activity\.csv",
)
_IO_ERRORS = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)


def split_suffixes(name: str) -> tuple[str, str | None]:
    """Return the format suffix and the compression codec of the file `name`."""
    path = PurePath(name.lower())
    codec = _CODECS.get(path.suffix)
    return (PurePath(path.stem) if codec else path).suffix, codec


def parse_source(report: ReadReport) -> Iterator[Rows]:
    """Yield the chunks of `report.source`, with its own column names."""
    if isinstance(report.source, pd.DataFrame):
        yield from parse_dataframe(report.source, report)
        return
    try:
        for name, file, size in _open_members(Path(report.source), report):
            suffix, codec = split_suffixes(name)
            with file, show_progress(None, name, total=size, unit="B") as progress:
                for rows in PARSERS.get(suffix, parse_text)(
                    _open_decompressor(file, codec), report
                ):
                    _add_partition_columns(rows, name)
                    yield rows
                    progress.update(file.tell() - progress.n)
    except UnicodeError:
        hint = "name its encoding, as in --encoding cp1252 or utf-16"
        raise report.build_error(f"is not {report.options.encoding} text; {hint}") from None
    except _IO_ERRORS as error:
        reason = getattr(error, "strerror", "") or error
        raise report.build_error(f"can't be read: {reason}") from None


def _add_partition_columns(rows: Rows, name: str) -> None:
    """Add a column for each Hive-style directory, such as `user_id=7`, in the member `name`."""
    for key, value in re.findall(r"([^/=]+)=([^/]*)/", name):
        if key not in rows.cells:
            text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            rows.cells[key] = pa.repeat(text, len(rows))
            rows.report.record_header([key])


def _open_members(path: Path, report: ReadReport) -> Iterator[tuple[str, IO[bytes], int]]:
    """Yield the name, open file and size of each data file in `path`."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
        for name in _select_members(names, report):
            report.member = str(path / name)
            yield name, (path / name).open("rb"), (path / name).stat().st_size
    elif path.exists() and not path.is_file():
        raise report.build_error("is a pipe or a device, which can't be read twice; save it first")
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in _select_members(archive.namelist(), report):
                report.member = f"{report.name}/{name}"
                try:
                    file = archive.open(name)
                except RuntimeError as error:  # encrypted, or an unsupported compression method
                    raise report.build_error(f"can't be read: {error}; extract it first") from None
                yield name, file, archive.getinfo(name).file_size
    else:
        yield path.name, path.open("rb"), path.stat().st_size


def _select_members(names: list[str], report: ReadReport) -> list[str]:
    names = [n for n in names if split_suffixes(n)[0] in PARSERS and PurePath(n).name[0] != "."]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
    for pattern in _DOWNLOAD_PATTERNS:
        if matches := [name for name in names if re.fullmatch(f"(.*/)?{pattern}", name)]:
            return matches
    # Spark's `_temporary` holds uncommitted copies. Delta Lake's log is JSON, so it is refused.
    parts = [name for name in names if not re.search(r"(^|/)(_temporary/|\.)", name)]
    if parts and all(PARSERS[split_suffixes(name)[0]] is parse_parquet for name in parts):
        return parts
    if len(names) != 1:
        hint = f" ({', '.join(names)[:200]}); give one of them" if names else ""
        raise report.build_error(f"contains {len(names)} data files{hint}")
    return names


def _open_decompressor(file: IO[bytes], codec: str | None) -> Any:
    if codec == "xz":  # which Arrow lacks
        return lzma.LZMAFile(file)
    return pa.CompressedInputStream(file, codec) if codec else file
