"""Run the Python blocks and the offline commands of d82592d's docs, on small synthetic files."""

import re
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daypart import api

EXAMPLES = Path(__file__).with_name("release_examples.md").read_text()
BLOCKS = re.findall(r"^## ([\w/.]+).*\n\n```(\w+)\n((?s:.*?))```", EXAMPLES, re.MULTILINE)
PYTHON_BLOCKS = {page: code for page, language, code in BLOCKS if language == "python"}
SHELL_BLOCKS = {page: code for page, language, code in BLOCKS if language == "sh"}


def write_ratings(events, tracks):
    random = np.random.default_rng(0)
    ratings = events[["user_id", "track_id"]].drop_duplicates()
    ratings = ratings.assign(
        rating=random.integers(1, 6, len(ratings)),
        mood=random.choice(["calm", "happy"], len(ratings)),
        weather=random.choice(["rainy", "sunny"], len(ratings)),
    )
    ratings.to_csv("ratings.csv", index=False)
    tracks.rename(columns={"style": "mood"}).to_csv("playlists.csv", index=False)


def write_lists(events, tracks):
    requests = events[::20][["user_id", "timestamp"]].assign(request_id=events["event_id"])
    requests["candidates"] = [[{"track_id": track} for track in tracks["track_id"]]] * len(requests)
    requests.to_json("requests.jsonl", orient="records", lines=True, date_format="iso")
    listeners = events[["user_id"]].drop_duplicates().assign(time_of_day="morning")
    listeners.to_csv("listeners.csv", index=False)
    lists = listeners.join(pd.DataFrame({"fold": [1, 2]}), how="cross")
    lists.assign(top_200=" ".join(tracks["track_id"])).to_csv("lists.csv", index=False)


def write_exports(events):
    """Write the events in the layouts of a Last.fm 1K file and of a Spotify export."""
    timestamps = pd.to_datetime(events["timestamp"], unit="ms").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    events.assign(timestamp=timestamps, empty="", artist="Artist")[
        ["user_id", "timestamp", "empty", "artist", "empty", "track_id"]
    ].to_csv(
        "userid-timestamp-artid-artname-traid-traname.tsv", sep="\t", header=False, index=False
    )
    history = events.assign(ts=timestamps, spotify_track_uri="spotify:track:" + events["track_id"])
    history = history.loc[events["user_id"] == "u1", ["ts", "ms_played", "spotify_track_uri"]]
    with zipfile.ZipFile("my_spotify_data.zip", "w") as archive:
        archive.writestr("Streaming_History_Audio_2024.json", history.to_json(orient="records"))


@pytest.fixture(autouse=True)
def input_files(monkeypatch, tmp_path):
    """Every file that an example reads, in the working directory. The log spans 2024-07-01."""
    monkeypatch.chdir(tmp_path)
    dataset = api.Synthetic(users=10, tracks=120, days=28, start=datetime(2024, 6, 10, tzinfo=UTC))
    events, tracks = dataset.events(), dataset.catalog()
    for suffix in ("csv", "csv.gz"):
        events.to_csv(f"events.{suffix}", index=False)
        tracks.to_csv(f"tracks.{suffix}", index=False)
    events.assign(fold=events["track_id"].factorize()[0] % 2 + 1).to_csv("plays.csv", index=False)
    write_ratings(events, tracks)
    write_lists(events, tracks)
    write_exports(events)


def test_every_block_is_collected():
    assert len(PYTHON_BLOCKS) + len(SHELL_BLOCKS) == EXAMPLES.count("```") // 2 == 9


@pytest.mark.parametrize("page", PYTHON_BLOCKS)
def test_python_block_runs(page, capsys):
    exec(compile(PYTHON_BLOCKS[page], page, "exec"), {})
    assert capsys.readouterr().out
    assert any(Path("model").iterdir())


@pytest.mark.parametrize("page", SHELL_BLOCKS)
def test_commands_run_and_write_their_outputs(page, run_command):
    for command_line in SHELL_BLOCKS[page].splitlines():
        output = run_command(command_line)
        output_paths = re.findall(r"--(?:out|html) (\S+)", command_line)
        assert output or output_paths, command_line
        assert all(Path(path).stat().st_size for path in output_paths), command_line
