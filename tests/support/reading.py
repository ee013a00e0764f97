"""Helpers that build and read whole files in tests."""

import io
import json
import zipfile
from datetime import datetime
from xml.sax.saxutils import escape

import pandas as pd
import pytest

from daypart.batch.files import (
    ReadOptions,
    read_embedded_tracks,
    read_events,
    read_requests,
    read_tracks,
)
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

DEFAULT_SETTINGS = RankingSettings()
_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def load_events(source, settings=DEFAULT_SETTINGS, **options):
    return pd.concat(read_events(source, settings, ReadOptions(**options)), ignore_index=True)


def load_tracks(source, settings=DEFAULT_SETTINGS, **options):
    return pd.concat(read_tracks(source, settings, ReadOptions(**options)), ignore_index=True)


def load_embedded_tracks(source, settings=DEFAULT_SETTINGS, **options):
    frames = read_embedded_tracks(source, settings, ReadOptions(**options))
    return pd.concat(frames, ignore_index=True)


def load_requests(source, **options):
    return [message for chunk in read_requests(source, ReadOptions(**options)) for message in chunk]


def expect_error(pattern):
    return pytest.raises(DaypartError, match=pattern)


def parse_epoch_ms(iso):
    return round(datetime.fromisoformat(iso).timestamp() * 1000)


def dump_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_workbook(sheets):
    """Build a minimal xlsx file from these rows. Text that starts with `#` is an error cell."""

    def format_cell(value):
        if not isinstance(value, str):
            return f"<c><v>{value}</v></c>"
        if value.startswith("#"):
            return f'<c t="e"><v>{value}</v></c>'
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'

    members, sheet_elements, relationships = {}, "", ""
    for number, (name, rows) in enumerate(sheets.items(), 1):
        data = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
        members[f"xl/worksheets/{number}.xml"] = (
            f"<worksheet><sheetData>{data}</sheetData></worksheet>"
        )
        sheet_elements += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        relationships += f'<Relationship Id="r{number}" Type="{_RELATIONSHIPS}/worksheet" '
        relationships += f'Target="worksheets/{number}.xml"/>'
    book = f'<Relationship Id="b" Type="{_RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>'
    members["_rels/.rels"] = f"<Relationships>{book}</Relationships>"
    members["xl/workbook.xml"] = (
        f'<workbook xmlns:r="{_RELATIONSHIPS}"><sheets>{sheet_elements}</sheets></workbook>'
    )
    members["xl/_rels/workbook.xml.rels"] = f"<Relationships>{relationships}</Relationships>"
    return build_zip(members)
