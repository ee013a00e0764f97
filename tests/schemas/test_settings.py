from pathlib import Path

import pytest
from pydantic import ValidationError

from daypart.schemas.settings import Settings


def test_features_may_be_numbers_ranges_and_embeddings(monkeypatch):
    monkeypatch.setenv("DAYPART_FEATURES", "tempo, bpm:60:200, mood, taste[2]")
    settings = Settings()
    assert settings.feature_columns == ["tempo", "bpm", "mood", "taste_0", "taste_1"]
    assert [spec.range for spec in settings.feature_specs] == [(0, 220), (60, 200), None, None]


@pytest.mark.parametrize("text", ["", "none"])
def test_there_may_be_no_features(monkeypatch, text):
    monkeypatch.setenv("DAYPART_FEATURES", text)
    assert Settings().feature_columns == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FEATURES", "bpm:200:60"),
        ("FEATURES", "a[2],a_1"),
        ("FEATURES", "a[9999]"),
        ("CONTEXTS", "a+"),
        ("CONTEXTS", ""),
        ("TIME_ZONE", "Mars/Olympus"),
        ("PREFIX", "a{b}"),
        ("HOLDOUT", "10"),
        ("KAFKA_PASSWORD", "without-sasl"),
    ],
)
def test_an_invalid_setting_is_rejected_without_leaking_secrets(monkeypatch, name, value):
    monkeypatch.setenv("DAYPART_REDIS", "redis://:hunter2@localhost")
    monkeypatch.setenv(f"DAYPART_{name}", value)
    with pytest.raises(ValidationError) as caught:
        Settings()
    assert "hunter2" not in str(caught.value)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"DAYPART_{name.upper()}`" not in page] == []
