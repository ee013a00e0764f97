"""The librdkafka options that a deployment passes through to every Kafka client."""

from typing import Annotated

from pydantic import BeforeValidator, SecretStr

from daypart.schemas.config_table import flatten_table

# Overriding one of these could lose, repeat or misroute a message.
_RESERVED_OPTIONS = {
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "isolation.level",
    "message.send.max.retries",
    "offset.store.method",
    "partitioner",
    "request.required.acks",
    "retries",
    "transactional.id",
}
_SETTING_BY_OPTION = {
    "bootstrap.servers": "kafka",
    "metadata.broker.list": "kafka",
    "security.protocol": "kafka_security",
    "sasl.mechanism": "kafka_sasl_mechanism",
    "sasl.mechanisms": "kafka_sasl_mechanism",
    "sasl.username": "kafka_username",
    "sasl.password": "kafka_password",
}


def _parse_options(table: object) -> object:
    if not isinstance(table, dict):
        return table
    options = {}
    for name, value in flatten_table(table).items():
        if name.removeprefix("topic.") in _RESERVED_OPTIONS:  # librdkafka strips that prefix
            raise ValueError(f"{name!r} can't be set: the delivery guarantees depend on it")
        if setting := _SETTING_BY_OPTION.get(name):
            raise ValueError(f"{name!r} can't be set here: use DAYPART_{setting.upper()}")
        options[name] = str(value).lower() if isinstance(value, int | float) else value
    return options


# Every value is a secret, because some options hold passwords and keys.
KafkaOptions = Annotated[dict[str, SecretStr], BeforeValidator(_parse_options)]
