"""The configuration file, and misspelt variables."""

import pytest
from pydantic import ValidationError

from daypart.schemas.config_file import _warn_once
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings, Settings
from daypart.schemas.surfaces import Surface

SOURCE = '[[sources]]\ntopic = "plays"\nkind = "events"\n'
EXPERIMENT = '[experiment]\nname = "test"\n'


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DAYPART_CONFIG", str(path := tmp_path / "daypart.toml"))
    return path.write_text


def test_arguments_override_variables_and_variables_the_file(write_config, monkeypatch):
    write_config('history = 16\nshards = 1\npartitions = 1\nfeatures = ["energy", "taste[2]"]')
    monkeypatch.setenv("DAYPART_SHARDS", "2")
    monkeypatch.setenv("DAYPART_PARTITIONS", "2")
    settings = Settings(partitions=3)
    assert (settings.history, settings.shards, settings.partitions) == (16, 2, 3)
    assert settings.feature_columns == ["energy", "taste_0", "taste_1"]


def test_ranking_settings_accept_the_workers_file_as_windows_saves_it(write_config):
    arms = 'arms.b = { share = 0.1, weights = "a1b2" }\narms.a = { share = 0.9 }'
    write_config(f'kafka = "k:1"\n{SOURCE}{EXPERIMENT}{arms}', "utf-8-sig", newline="\r\n")
    assert list(RankingSettings().experiment.arms) == ["b", "a"]


def test_field_names_with_dots_need_no_quotes(write_config):
    write_config(SOURCE + 'fields = { context.activity = "meta.activity" }')
    assert Settings().sources[0].fields == {"context.activity": "meta.activity"}


def test_discover_is_built_in_and_overridden_key_by_key(write_config):
    write_config("")
    assert Settings().surfaces == {"discover": Surface(only_unheard=True, cooldown_minutes=30)}
    write_config("[surfaces.radio]\n[surfaces.discover]\nartist_gap = 2")
    expected = {"radio": Surface(), "discover": Surface(only_unheard=True, artist_gap=2)}
    assert Settings().surfaces == expected
    write_config("surfaces.discover.only_unheard = false")
    assert not Settings().surfaces["discover"].only_unheard


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("histroy = 16", "unknown key 'histroy'; the nearest is 'history'"),
        ("history = 1", "history: Input should be greater than or equal to 16"),
        ("history 16", "line 1"),
        ("[surfaces.radio]\ncooldown = 1", "surfaces.radio: .* 'cooldown_minutes'"),
        (SOURCE + "field = {}", "sources.0: .* 'fields'"),
        (SOURCE + 'types = { done = "played" }', "sources.0.types.done: .*'play'"),
        (EXPERIMENT + "arms.a.share = 0.6\narms.b.share = 0.5", "shares sum to 1.1"),
        (
            EXPERIMENT + 'arms.a = { share = 1, scorer = "global", weights = "a" }',
            "only the scorer",
        ),
        ("[kafka_options]\nenable.auto.commit = true", "delivery guarantees"),
        ('[kafka_options]\n"topic.acks" = 0', "delivery guarantees"),
        ('[kafka_options]\nsasl.password = "hunter2"', "use DAYPART_KAFKA_PASSWORD$"),
    ],
)
def test_an_error_names_the_file_and_the_key(write_config, text, expected):
    write_config(text)
    with pytest.raises(DaypartError, match=rf"daypart\.toml: .*{expected}"):
        RankingSettings()


def test_a_missing_file_is_an_error(write_config):
    with pytest.raises(DaypartError, match=r"DAYPART_CONFIG: .*No such file"):
        Settings()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SOURCE * 2, "already read"),
        (SOURCE.replace("plays", "daypart.events"), "already read"),
        (SOURCE + 'format = "avro"', "needs DAYPART_SCHEMA_REGISTRY"),
        ('schema_registry = "user:hunter2@registry"', "starts with http"),
        ('kafka_sasl_mechanism = "OAUTHBEARER"', "DAYPART_KAFKA_OAUTH_TOKEN_URL"),
    ],
)
def test_inconsistent_settings_are_rejected(write_config, text, expected):
    write_config(text)
    with pytest.raises(ValidationError, match=expected) as raised:
        Settings()
    assert "hunter2" not in str(raised.value)


def test_options_merge_from_the_file_and_a_variable_and_stay_secret(write_config, monkeypatch):
    write_config('schema_registry = "https://u:hunter2@host"\nkafka_options.linger.ms = 5')
    monkeypatch.setenv("DAYPART_KAFKA_OPTIONS", '{"ssl.key.password": "hunter2"}')
    settings = Settings()
    options = {name: value.get_secret_value() for name, value in settings.kafka_options.items()}
    assert options == {"linger.ms": "5", "ssl.key.password": "hunter2"}
    assert "hunter2" not in repr(settings) + settings.model_dump_json()
    monkeypatch.setenv("DAYPART_KAFKA_OPTIONS", "ssl.key.password=hunter2")
    with pytest.raises(DaypartError, match=r"kafka_options.*must be JSON") as raised:
        Settings()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value", "nearest"),
    [
        ("HOLD_OUT", "0.1", "HOLDOUT"),
        ("REDIS_URL", "redis://:hunter2@host", "REDIS"),
        ("KAFKA_BROKERS", "kafka:9092", "KAFKA"),
        ("KAFKA", "kafka:9092", None),
        ("TESTS_STRICT", "1", None),
        ("PORT", "tcp://10.0.0.1:6066", None),
        ("SERVICE_HOST", "10.0.0.1", None),
        ("REDIS_PORT", "tcp://10.0.0.1:6379", None),
        ("KAFKA_SERVICE_PORT_CLIENT", "9092", None),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1", None),
    ],
)
def test_a_misspelt_variable_is_reported_once(monkeypatch, caplog, name, value, nearest):
    _warn_once.cache_clear()
    monkeypatch.setenv(f"DAYPART_{name}", value)
    RankingSettings()
    Settings()
    warning = f"DAYPART_{name} is not a setting, and is ignored; the nearest is DAYPART_{nearest}"
    assert caplog.messages == [warning] * bool(nearest)
