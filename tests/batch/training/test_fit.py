"""Fitting, on synthetic logs and on real listening."""

import numpy as np
import orjson
import pandas as pd
import pytest
from ranked import DAY, NOW, RankingHarness, build_request, build_session, get_track_order

from daypart import api
from daypart.batch import models
from daypart.batch.evaluation.replay import FirstStage, open_log
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.synthetic import Synthetic
from daypart.batch.training import fit_weights, load_weights, training
from daypart.batch.training.collection import Snapshots, collect_examples
from daypart.batch.training.examples import MAX_CANDIDATES
from daypart.batch.training.proxy_model import ProxyModel
from daypart.batch.training.statistics import read_listens
from daypart.cli.main import main
from daypart.ranking.signals.compute import LINEAR_NAMES
from daypart.ranking.weights import Weights, build_upstream_weights, load_shipped_weights
from daypart.schemas.settings import RankingSettings

SYNTHETIC = Synthetic(users=16, tracks=300, days=14)
MODEL = LINEAR_NAMES.index("model")


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    monkeypatch.setattr(training, "MIN_STEPS", 150)


def fit_synthetic_weights(events, tracks=None, requests=None, model=None, **options):
    with open_log(events, tracks, requests, settings=RankingSettings(), **options) as log:
        return fit_weights(log, model)


def build_daily_log(directory, choose_tracks, users=12, days=30):
    """Build one request and one play per user and day, from `choose_tracks(user, day)`."""
    events, lines = [], []
    for day in range(days):
        for user in range(users):
            tracks, played = choose_tracks(user, day)
            time = NOW + day * DAY + user
            events.append({"user_id": f"u{user}", "track_id": played, "timestamp": time + 200})
            lines.append(orjson.dumps(build_request(tracks, user=f"u{user}") | {"timestamp": time}))
    (directory / "requests.jsonl").write_bytes(b"\n".join(lines))
    return pd.DataFrame(events), directory / "requests.jsonl"


def test_the_command_beats_the_upstream_and_sees_nothing_after_until(tmp_path, capsys):
    events, until = SYNTHETIC.events(), "2024-01-12"
    events.to_csv(tmp_path / "all.csv", index=False)
    events[events["timestamp"] < parse_time_ms(until)].to_csv(tmp_path / "cut.csv", index=False)
    for name in ("all", "cut"):
        options = ["--until", until, "--out", str(tmp_path / name), "--json"]
        assert main(["fit", "--events", str(tmp_path / f"{name}.csv"), *options]) == 0
        report = orjson.loads(capsys.readouterr().out)
    ndcgs = {row["scorer"]: row["ndcg"] for row in report["tables"]["validation"]}
    assert ndcgs["fitted"] > 1.3 * ndcgs["upstream"]
    weights = load_weights(tmp_path / "all")
    assert weights.version == report["facts"]["weights_version"]
    assert parse_time_ms(until) - DAY * 1000 < weights.fitted_until < parse_time_ms(until)


def test_a_fit_that_fails_validation_reports_it_and_keeps_the_upstream_order(tmp_path):
    def choose_tracks(user, day):  # listeners stop repeating themselves just as validation begins
        tracks = [f"new{day}", "other", f"favourite{user}"]
        return tracks, tracks[0 if day >= 24 else 2]

    events, requests = build_daily_log(tmp_path, choose_tracks)
    weights, report = fit_synthetic_weights(events, None, requests)
    assert "loses to the upstream order" in report.text
    assert "Whether the listener liked it." in report.to_text()
    assert weights.version == build_upstream_weights().version
    assert get_track_order(
        RankingHarness(build_session("ccc")).rerank_one(build_request("abc"), weights=weights)
    ) == list("abc")


@pytest.mark.parametrize("features_matter", [True, False])
def test_features_reorder_unheard_tracks_only_with_a_significant_gain(tmp_path, features_matter):
    rng = np.random.default_rng(0)
    catalog = SYNTHETIC.catalog()[["track_id", *RankingSettings().features]]  # with no artists

    def choose_tracks(user, day):  # a new track in each of the six styles
        tracks = catalog["track_id"][6 * day : 6 * day + 6].tolist()
        shuffled = rng.permutation(tracks).tolist()
        return shuffled, tracks[user % 6] if features_matter else shuffled[0]

    events, requests = build_daily_log(tmp_path, choose_tracks)
    weights, report = fit_synthetic_weights(events, catalog, requests)
    assert report.facts["reorders_never_played"] == features_matter
    assert weights.network.linear[2 : MODEL + 1, 0].any() == features_matter


def test_a_model_of_ratings_is_a_signal_and_is_stored_with_the_weights(tmp_path):
    rng = np.random.default_rng(0)

    def choose_tracks(user, day):
        return rng.permutation([f"t{day}-{n}" for n in range(4)]).tolist(), f"t{day}-{user % 4}"

    events, requests = build_daily_log(tmp_path, choose_tracks)
    rows = [
        (f"u{user}", f"t{day}-{n}", 5.0 if n == user % 4 else 1.0)
        for user in range(12)
        for day in range(31)
        for n in range(4)
    ]
    model = models.create("cbmf").fit(pd.DataFrame(rows, columns=["user_id", "item_id", "rating"]))
    models.save(model, tmp_path / "model")
    events.to_csv(tmp_path / "events.csv", index=False)
    files = {"events": "events.csv", "requests": requests, "attach": "model", "out": "weights"}
    assert main(["fit", *(f"--{name}={tmp_path / path}" for name, path in files.items())]) == 0

    weights = Weights.from_bytes(load_weights(tmp_path / "weights").to_bytes())
    message = build_request(["unknown", *(f"t30-{n}" for n in range(4))], user="u2", explain=True)
    best = RankingHarness(build_session("a", user="u2")).rerank_one(message, weights=weights)[
        "items"
    ][0]
    assert best["track_id"] == "t30-2"
    assert next(iter(best["explanation"]["contributions"])) == "model"


def test_label_leakage_in_an_attached_model_does_not_raise_its_weight(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)

    def choose_tracks(user, day):  # plays are random, so only leakage can predict them
        tracks = [f"t{day}-{n}" for n in range(8)]
        return tracks, rng.choice(tracks)

    events, requests = build_daily_log(tmp_path, choose_tracks)
    model = models.create("als").fit(events.rename(columns={"track_id": "item_id"}))
    assert (
        fit_synthetic_weights(events, None, requests, model).weights.network.linear[MODEL].max()
        < 0.1
    )
    leaky = ProxyModel(model.export_factors(), -np.inf)
    monkeypatch.setattr("daypart.batch.training.fitting.train_proxy_model", lambda *_: leaky)
    assert (
        fit_synthetic_weights(events, None, requests, model).weights.network.linear[MODEL].max()
        > 0.5
    )


def test_too_small_a_log_is_rejected_and_nothing_is_written(tmp_path, capsys):
    pd.DataFrame(build_session("abc")).to_csv(tmp_path / "events.csv", index=False)
    assert main(["fit", f"--events={tmp_path / 'events.csv'}", f"--out={tmp_path / 'w'}"]) == 1
    assert "too little to fit on" in capsys.readouterr().err
    assert not (tmp_path / "w").exists()


def build_sample(candidates, max_lists):
    options = {
        "first_stage": FirstStage(candidates=candidates),
        "since": parse_time_ms("2024-01-09"),
    }
    sources = SYNTHETIC.events(), SYNTHETIC.catalog()
    with open_log(*sources, settings=RankingSettings(), **options) as log:
        snapshots, proxy = Snapshots(read_listens(log)), ProxyModel(None, np.inf)
        return collect_examples(log, snapshots, proxy, 0, max_lists)


def test_the_sample_is_bounded_and_is_weighted_to_the_list_length():
    examples = build_sample(candidates=2 * MAX_CANDIDATES, max_lists=40)
    assert len(examples) == 40
    assert examples["gains"].any(axis=1).all()
    total_weights = examples["sampling_weights"].sum(axis=1)
    assert total_weights.mean() == pytest.approx(2 * MAX_CANDIDATES, rel=0.05)


def test_a_fit_learns_transitions_to_unheard_tracks_and_is_compared_with_a_baseline(tmp_path):
    rng, events, lines = np.random.default_rng(0), [], []
    for user in range(
        300
    ):  # each hears one pair of tracks, so only other users can tell the second
        pair, ago = rng.integers(8), (300 - user) * 3_600
        events += build_session([f"first{pair}", f"second{pair}"], ago, f"u{user}")
        tracks = [f"second{n}" for n in rng.permutation(8)]
        message = build_request(tracks, user=f"u{user}") | {"timestamp": NOW - ago - 100}
        lines.append(orjson.dumps(message))
    (tmp_path / "requests.jsonl").write_bytes(b"\n".join(lines))
    sources = pd.DataFrame(events), None, tmp_path / "requests.jsonl"

    early, report = api.fit(*sources, until=NOW - DAY, baseline=load_shipped_weights())
    facts = report.facts
    assert early.validation_ndcg == facts["fitted_ndcg"] > 0.99
    assert facts["baseline_gain"] == pytest.approx(facts["fitted_ndcg"] - facts["baseline_ndcg"])
    assert 0.3 < facts["baseline_gain_low"] < facts["baseline_gain"] < facts["baseline_gain_high"]
    message = build_request([f"second{n}" for n in range(8)])
    response = RankingHarness(build_session(["first5"])).rerank_one(message, weights=early)
    assert get_track_order(response)[0] == "second5"

    facts = api.fit(*sources, baseline=early).report.facts
    assert parse_time_ms(facts["validated_from"]) > early.fitted_until
    assert not facts["baseline_saw_validation"]
    assert facts["baseline_gain"] == pytest.approx(0, abs=0.05)


def test_the_command_warns_when_its_weights_keep_the_upstream_order(tmp_path, capsys):
    events, requests = build_daily_log(tmp_path, lambda _, day: ([f"t{day}", "x"], f"t{day}"))
    events.to_csv(tmp_path / "events.csv", index=False)
    files = {"events": "events.csv", "requests": requests, "out": "weights"}
    main(["fit", *(f"--{name}={tmp_path / path}" for name, path in files.items())])
    assert "warning: the weights" in capsys.readouterr().err
    assert load_weights(tmp_path / "weights").keeps_upstream_order
