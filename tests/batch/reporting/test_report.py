import json
import math
import re
import subprocess
import sys
from html.parser import HTMLParser
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daypart.batch.reporting import (
    BarPlot,
    Column,
    Estimate,
    Headline,
    LinePlot,
    RadarPlot,
    Report,
    Section,
    Table,
)
from daypart.schemas.errors import DaypartError


def build_report(text="name", values=(0.1, 0.2, 0.3)):
    rows = [{"who": text, "lists": np.int64(1200), "score": Estimate(*values)}]
    names = [text, "b", "c"]
    plots = [
        LinePlot(text, names, {text: values}, text, text, (text, values[0])),
        LinePlot(text, [0, 0.5, 1], {text: values}),
        BarPlot(text, {text: Estimate(*values), "b": values[1]}, text, baseline=(text, values[2])),
        RadarPlot(text, names, {text: values}),
    ]
    tables = [
        Table("main", rows, {"score": Column(text, best="high")}, text),
        Table("more", [{"hidden": 1}], title=text, detail=True),
    ]
    return Report(
        text, text, {text: text}, [Headline(text, text, text)], [Section(text, text, tables, plots)]
    )


def parse_structure(page):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: elements.append((tag, *(name for name, _ in pairs)))
    parser.feed(page)
    position = {"x", "y", "transform"}  # a long label is rotated, and positioned differently
    return {(tag, *(name for name in names if name not in position)) for tag, *names in elements}


def test_text_has_aligned_tables_and_omits_detail_tables():
    text = build_report("東京").to_text()
    assert text.endswith(
        "Who   Lists                     東京\n東京  1,200  0.1000 [0.2000, 0.3000]"
    )


def test_text_tables_are_not_truncated_or_parsed_as_markup():
    name = "[red]:smile: " + "wide " * 100 + "[/]"
    rows = [{"name": name, "score": Estimate(1.0, 0.5, 2.0)}, {"name": "b", "score": 3.0}]
    text = Report("t", sections=[Section("s", tables=[Table("scores", rows)])]).to_text()
    assert text.splitlines()[-2:] == [
        f"{name}  1.0000 [0.5000, 2.0000]",
        f"{'b':{len(name)}}  3.0000",
    ]


def test_plots_have_labels_tooltips_and_the_page_colors():
    page = build_report("_$x$").to_html()
    assert page.count(">_$x$</text>") == 11  # axis labels, tick labels, legends and a bar's name
    assert "<title>_$x$, b: 0.2</title>" in page
    assert "<title>_$x$: 0.1000 [0.2000, 0.3000]</title>" in page
    assert not re.search(r"(fill|stroke): #", page)


def test_json_and_frames_hold_every_table_with_flat_intervals():
    report = build_report(values=(0.1, math.nan, math.nan))
    assert json.loads(report.to_json())["tables"] == {
        "main": [
            {"who": "name", "lists": 1200, "score": 0.1, "score_low": None, "score_high": None}
        ],
        "more": [{"hidden": 1}],
    }
    assert report.frame()["score"].tolist() == [0.1]
    with pytest.raises(DaypartError, match="it has main, more"):
        report.frame("other")


@pytest.fixture(scope="module")
def expected_structure():
    return parse_structure(build_report().to_html())


@pytest.mark.parametrize(
    "text", ["<b>R&B</b>", '12" mix="yes', "</svg></title>", "{{ 1 }} {0}", r"$\x$"]
)
def test_user_text_is_escaped_in_html(text, expected_structure):
    report = build_report(text)
    assert parse_structure(report.to_html()) == expected_structure
    assert parse_structure(report._repr_html_()) == {
        ("iframe", "sandbox", "title", "srcdoc", "style")
    }


def test_control_characters_are_escaped():
    report = build_report("a\x1b[1m\nb\u202e")
    for output in (report.to_text(), report.to_html()):
        assert r"a\x1b[1m\nb\u202e" in output
        assert not {"\x1b", "\u202e"} & set(output)


def test_a_file_name_that_is_not_utf_8_can_be_reported():
    report = Report("caf\udce9.csv")
    assert r"caf\udce9.csv" in report.to_html()
    assert json.loads(report.to_json())["title"] == r"caf\udce9.csv"


def test_html_is_self_contained():
    page = build_report().to_html()
    assert page.count('role="img"') == 4
    assert not re.search(r"<script|<link|src=|url\(|@import|https?:", page)


@settings(max_examples=15, deadline=None)
@given(st.tuples(*[st.floats(-1e12, 1e12) | st.just(math.nan)] * 3))
def test_any_numbers_can_be_plotted(values):
    page = build_report(values=values).to_html()
    assert not re.search(r'="[^"]*(nan|inf)', page)


def test_the_best_value_is_marked():
    rows = [{"rmse": 0.9}, {"rmse": Estimate(0.8)}, {"rmse": None}]
    table = Table("errors", rows, {"rmse": Column("RMSE", ".1f", best="low")})
    page = Report("t", sections=[Section("s", tables=[table])]).to_html()
    assert re.findall("<strong[^>]*>(.*?)<", page) == ["0.8"]


def test_import_loads_no_rendering_library():
    libraries = {"numpy", "jinja2", "matplotlib", "rich"}
    code = f"import sys, daypart.batch.reporting; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_gloss_is_rendered_as_text_with_its_cell():
    columns = {"signal": Column("Signal", glosses={"a": "<b>", "long": "other"})}
    table = Table("main", [{"signal": "a"}, {"signal": "long"}], columns)
    report = Report("Fit", sections=[Section("Weights", tables=[table])])
    assert "a <small>&lt;b&gt;</small>" in report.to_html()
    assert report.to_text().endswith("a     <b>\nlong  other")


def test_the_page_has_the_dashboard_palette():
    palette = (files("daypart.stream.http.page") / "palette.css").read_text()
    assert "--series-0" in palette
    assert palette.strip() in build_report().to_html()
