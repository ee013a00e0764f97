"""Client configuration and error translation."""

import logging
import time
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.errors import OutageError, ServiceError


class _FailureRateLimiter(logging.Filter):
    """Passes one connection failure per 10 seconds. Each client logs many per second."""

    _next_log_time = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.getMessage().startswith("FAIL"):
            return True
        if is_due := time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + 10
        return is_due


# The worker shows the client's log. Commands don't: their one error message names the cause.
_log = logging.getLogger("daypart.librdkafka")
_log.addHandler(logging.NullHandler())
_log.addFilter(_FailureRateLimiter())

REQUEST_TIMEOUT_SECONDS = 10
MAX_MESSAGE_BYTES = 32 << 20  # explained responses and dead letters exceed their input

_OUTAGE_CODES = {
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_LEADER_FOR_PARTITION,
}
# librdkafka logs a warning for each option of the other client type.
_CONSUMER_PREFIXES = (
    *("auto.commit.", "check.crcs", "consume.", "coordinator.", "fetch.", "group.", "heartbeat."),
    *("max.partition.fetch.", "max.poll.", "partition.assignment.", "queued.", "session."),
)
_PRODUCER_PREFIXES = (
    *("batch.", "compression.", "delivery.", "enable.gapless.", "linger.", "message.timeout."),
    *("queue.buffering.", "request.timeout.", "sticky.", "transaction."),
)
# With `group.protocol=consumer` (KIP-848) the broker sets these, and librdkafka rejects them.
_CLASSIC_GROUP_OPTIONS = {
    "group.protocol.type",
    "heartbeat.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
}


def _build_security_config(settings: Settings) -> dict[str, str]:
    password = settings.kafka_password and settings.kafka_password.get_secret_value()
    config: dict[str, object] = {
        "sasl.mechanism": "SASL" in settings.kafka_security and settings.kafka_sasl_mechanism,
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file,
    }
    if settings.kafka_sasl_mechanism == "OAUTHBEARER":
        config |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": settings.kafka_oauth_token_url,
            "sasl.oauthbearer.client.id": settings.kafka_username,
            "sasl.oauthbearer.client.secret": password,
        }
    else:
        config |= {"sasl.username": settings.kafka_username, "sasl.password": password}
    return {name: str(value) for name, value in config.items() if value}


def _has_consumer_protocol(settings: Settings) -> bool:
    protocol = settings.kafka_options.get("group.protocol")
    return protocol is not None and protocol.get_secret_value().lower() == "consumer"


def _drop_classic_options(settings: Settings, config: dict[str, Any]) -> dict[str, Any]:
    """Remove from `config` the options that the `group.protocol` of `settings` forbids."""
    if not _has_consumer_protocol(settings):
        return config
    return {name: value for name, value in config.items() if name not in _CLASSIC_GROUP_OPTIONS}


def _check_consumer_options(settings: Settings) -> None:
    """Fail at start-up on an invalid consumer option, because consumers are created later."""
    options = {
        name: value.get_secret_value()
        for name, value in settings.kafka_options.items()
        if name.startswith(_CONSUMER_PREFIXES)
    }
    if options:
        try:
            Consumer(
                _drop_classic_options(settings, {"group.id": "unused", "log_level": 0, **options})
            ).close()
        except KafkaException as error:
            raise DaypartError(f"DAYPART_KAFKA_OPTIONS: {error.args[0].str()}") from None


class Cluster:
    """Configures clients, and keeps their last error, because a timeout alone names no cause."""

    def __init__(self, settings: Settings) -> None:
        _check_consumer_options(settings)
        self.settings = settings
        self.has_consumer_protocol = _has_consumer_protocol(settings)  # KIP-848
        self._last_error_message = ""
        self._all_down_error: KafkaError | None = None

    def build_config(self, options: dict[str, Any]) -> dict[str, Any]:
        """Merge the connection settings, the librdkafka `options` and `settings.kafka_options`.

        Later ones override earlier ones. A client is a consumer if `options` has `group.id`.
        """
        settings = self.settings
        excluded_prefixes = _PRODUCER_PREFIXES if "group.id" in options else _CONSUMER_PREFIXES
        overrides = {
            name: value.get_secret_value()
            for name, value in settings.kafka_options.items()
            if not name.startswith(excluded_prefixes)
        }
        config = {
            "bootstrap.servers": settings.kafka,
            "client.id": settings.prefix,
            "security.protocol": settings.kafka_security,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "logger": _log,
            "error_cb": self._record_error,
            **_build_security_config(settings),
            **options,
            **overrides,
        }
        return _drop_classic_options(settings, config)

    def translate_error(self, cause: KafkaException | KafkaError) -> DaypartError:
        """Classify `cause` as an outage, a retriable error or a fatal error."""
        error = cause.args[0] if isinstance(cause, KafkaException) else cause
        service = f"Kafka at {self.settings.kafka}"
        if error.code() in _OUTAGE_CODES:
            return OutageError(
                f"{service} is unavailable: {self._last_error_message or error.str()}"
            )
        is_fatal = error.fatal() or error.code() in {KafkaError._INVALID_ARG, KafkaError._FATAL}
        return (DaypartError if is_fatal else ServiceError)(f"{service}: {error.str()}")

    def raise_if_all_brokers_down(self) -> None:
        """Fail before the timeout if every broker has rejected the connection."""
        error, self._all_down_error = self._all_down_error, None
        if error is not None:
            raise self.translate_error(error)

    def _record_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._all_down_error = error
        else:
            self._last_error_message = error.str()
