"""Serialization of weights, to bytes and to a directory."""

import orjson
import pytest
from ranked import DAY, RankingHarness, build_request, build_session

from daypart.batch.training import load_weights, save_weights
from daypart.batch.training.storage import FILE_NAME
from daypart.ranking.weights import Weights, build_upstream_weights, load_shipped_weights
from daypart.schemas.errors import DaypartError


def edit_weights(change):
    stored = orjson.loads(load_shipped_weights().to_bytes())
    change(stored)
    return orjson.dumps(stored)


def test_the_version_follows_the_content():
    shipped = load_shipped_weights()
    width = shipped.feature_width
    assert Weights.from_network(shipped.network, feature_width=width).version == shipped.version
    other = shipped.network._replace(bias=shipped.network.bias + 1)
    assert Weights.from_network(other, feature_width=width).version != shipped.version


def test_weights_from_before_a_signal_was_added_give_it_no_weight():
    def remove_inputs(stored):
        del stored["signals"]["plays_day"], stored["gates"]["pause"], stored["linear"]["model"]

    def zero_inputs(stored):
        for entry in stored["signals"]["plays_day"], stored["gates"]["pause"]:
            entry["weights"] = [0] * len(entry["weights"])

    world = RankingHarness(build_session("abcab", DAY))
    old, zeroed, complete = (
        world.rerank_one(build_request("cbaz"), weights=Weights.from_bytes(edit_weights(change)))[
            "items"
        ]
        for change in (remove_inputs, zero_inputs, len)
    )
    assert old == zeroed != complete


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "Invalid JSON"),
        (edit_weights(lambda stored: stored.update(format_version=3)), "format_version"),
        (edit_weights(lambda stored: stored["bias"].pop()), "differ in length"),
        (edit_weights(lambda stored: stored["linear"].update(moon=[1, 1])), "no signal 'moon'"),
        (edit_weights(lambda stored: stored["gates"]["pause"].update(half=0)), "pause.half"),
        (build_upstream_weights().to_bytes() + b"PK\x03\x04", "model is damaged"),
    ],
    ids=range(6),
)
def test_invalid_weights_are_rejected_with_the_cause(data, cause, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(data)
    with pytest.raises(DaypartError, match=cause):
        load_weights(tmp_path)


def test_the_directory_is_created_and_overwritten(tmp_path):
    for weights in (load_shipped_weights(), build_upstream_weights()):
        save_weights(weights, tmp_path / "a" / "b")
        assert load_weights(tmp_path / "a" / "b").version == weights.version


@pytest.mark.parametrize("relative_path", [".", "notes", "notes/under"])
def test_unrelated_files_are_not_modified(tmp_path, relative_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(DaypartError, match=r"folder|directory"):
        save_weights(load_shipped_weights(), tmp_path / relative_path)
    with pytest.raises(DaypartError, match=r"not a weights (folder|directory)"):
        load_weights(tmp_path / relative_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_weights_tell_whether_they_change_any_order():
    assert build_upstream_weights().keeps_upstream_order
    assert not load_shipped_weights().keeps_upstream_order


def test_shipped_weights_hold_no_track_or_user():
    shipped = load_shipped_weights()
    assert shipped.statistics.is_empty
    assert shipped.model is None
