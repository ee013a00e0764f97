"""Settings, read from `DAYPART_*` environment variables and the configuration file."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from daypart.schemas import limits
from daypart.schemas.config_file import (
    ENV_PREFIX,
    load_config_file,
    load_environment,
    warn_of_misspelt_variables,
)
from daypart.schemas.config_table import Fraction, Name
from daypart.schemas.experiments import Experiment
from daypart.schemas.features import SPOTIFY_RANGES, Feature
from daypart.schemas.kafka_options import KafkaOptions
from daypart.schemas.messages import ScorerName, TimeZone
from daypart.schemas.sources import Source
from daypart.schemas.surfaces import Surface, Surfaces


def _split_names(value: object) -> object:
    if not isinstance(value, str):
        return value
    names = dict.fromkeys(part.replace(" ", "") for part in value.split(","))
    return tuple(name for name in names if name not in {"", "none"})


_Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_names)]


class RankingSettings(BaseSettings):
    """The profile and ranking settings, which replay shares with the worker."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, frozen=True, hide_input_in_errors=True)

    features: _Names = tuple(SPOTIFY_RANGES)
    contexts: _Names = Field(default=("time_of_day",), min_length=1, max_length=16)
    context_values: int = Field(default=256, ge=8, le=4_096)
    time_zone: TimeZone = Field(default="UTC", min_length=1)
    history: int = Field(default=1_024, ge=16, le=16_384)
    scorer: ScorerName = "blend"
    similarity_weight: Fraction = 0.3
    holdout: Fraction = 0.0
    repeat_share: Fraction = 1.0
    surfaces: Surfaces = Field(default={"discover": Surface(only_unheard=True)})
    experiment: Experiment | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Prefer arguments to environment variables, and those to the configuration file."""
        fields = Settings.model_fields | cls.model_fields
        warn_of_misspelt_variables(fields)
        return init_settings, load_environment(env_settings), load_config_file(cls, fields)

    @field_validator("features")
    @classmethod
    def _check_features(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        columns = [column for text in features for column in Feature.parse(text).columns]
        if len(columns) > limits.FEATURES:
            raise ValueError(f"a track's vector may have at most {limits.FEATURES} values")
        if len(set(columns)) < len(columns):
            raise ValueError("a feature name is duplicated")
        return features

    @field_validator("contexts")
    @classmethod
    def _check_contexts(cls, contexts: tuple[str, ...]) -> tuple[str, ...]:
        for context in contexts:
            if not re.fullmatch(r"\w+(\+\w+)*", context):
                raise ValueError(f"{context!r} is not `dimension` or `dimension+dimension`")
        return contexts

    @property
    def feature_specs(self) -> list[Feature]:
        return [Feature.parse(text) for text in self.features]

    @property
    def feature_columns(self) -> list[str]:
        """The column names of a track's vector."""
        return [column for feature in self.feature_specs for column in feature.columns]

    @property
    def dimensions(self) -> list[str]:
        """Every dimension that some context uses."""
        return list(dict.fromkeys(name for text in self.contexts for name in text.split("+")))


class Settings(RankingSettings):
    """Everything that the worker and the commands that reach Kafka or Redis need."""

    prefix: Name = "daypart"
    role: Literal["both", "profiles", "rerank"] = "both"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    kafka: str = Field(default="localhost:9092", min_length=1)
    kafka_security: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = (
        "PLAIN"
    )
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_oauth_token_url: str | None = None
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_session_seconds: float = Field(default=10, gt=0)
    kafka_options: KafkaOptions = Field(default_factory=dict)
    group: str | None = None
    partitions: int = Field(default=8, ge=1)
    replication: int | None = Field(default=None, ge=1)
    retention_days: float = Field(default=30, gt=0)

    sources: tuple[Source, ...] = ()
    schema_registry: SecretStr | None = None
    schema_registry_ca_file: Path | None = None
    served_sample: Fraction = 1.0
    served_per_second: float = Field(default=1_000, gt=0)

    redis: SecretStr = SecretStr("redis://localhost:6379/0")
    redis_timeout_ms: int = Field(default=500, ge=1)
    shards: int = Field(default=64, ge=1, le=4_096)
    profile_idle_days: float = Field(default=400, gt=0, le=36_500)
    catalog_cache_mb: int = Field(default=256, ge=1)

    http: str = Field(default="127.0.0.1:6066", pattern=r"^.+:[0-9]{1,5}$")
    http_token: SecretStr | None = None
    stall_seconds: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        sasl = self.kafka_security.startswith("SASL")
        if self.kafka_sasl_mechanism == "OAUTHBEARER" or self.kafka_oauth_token_url:
            has_client = self.kafka_oauth_token_url and self.kafka_username and self.kafka_password
            has_options = any(name.startswith("sasl.oauthbearer.") for name in self.kafka_options)
            is_selected = sasl and self.kafka_sasl_mechanism == "OAUTHBEARER"
            if not (is_selected and (has_client or has_options)):
                raise ValueError(
                    "OAuth needs DAYPART_KAFKA_SASL_MECHANISM=OAUTHBEARER, DAYPART_KAFKA_SECURITY "
                    "(SASL_SSL or SASL_PLAINTEXT), DAYPART_KAFKA_OAUTH_TOKEN_URL, and the client's "
                    "ID and secret in DAYPART_KAFKA_USERNAME and DAYPART_KAFKA_PASSWORD"
                )
        elif sasl != bool(self.kafka_username) or sasl != bool(self.kafka_password):
            raise ValueError(
                "SASL needs all of DAYPART_KAFKA_SECURITY (SASL_SSL or SASL_PLAINTEXT), "
                "DAYPART_KAFKA_USERNAME and DAYPART_KAFKA_PASSWORD"
            )
        return self

    @field_validator("schema_registry")
    @classmethod
    def _check_registry_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"https?://[^/]", url.get_secret_value()):
            raise ValueError("not a URL that starts with http:// or https://")
        return url or None

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        topics = {self.get_topic_name(name) for name in ("events", "catalog", "recommendations")}
        for source in self.sources:
            if source.topic in topics:
                raise ValueError(f"the source {source.topic!r} names a topic that is already read")
            if source.format != "json" and not self.schema_registry:
                raise ValueError(f"the source {source.topic!r} needs DAYPART_SCHEMA_REGISTRY")
            topics.add(source.topic)
        return self

    def get_topic_name(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def get_group_name(self, agent: str) -> str:
        return f"{self.group or self.prefix}.{agent}"
