"""Publishing from synchronous code, on real Kafka."""

import os

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from deployment import Deployment

from daypart.schemas.errors import DaypartError
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.protocols import EVENTS
from daypart.stream.kafka.publish import publish_batches


@pytest.fixture
def deployment(services):
    with Deployment(services, partitions=1) as deployment:
        yield deployment


def build_batches(count):
    return [[(b"u", b"%d" % (batch * 10 + i)) for i in range(10)] for batch in range(count)]


def test_batches_in_flight_keep_their_order(deployment):
    assert publish_batches(deployment.settings, EVENTS, build_batches(20)) == 200
    assert deployment.read_json("events") == list(range(200))


def test_an_oversized_message_raises_with_the_count_of_stored_messages(deployment):
    batches = [[(b"u", os.urandom(2 << 20))], *build_batches(20)]
    with pytest.raises(DaypartError, match="larger than the topic allows") as error:
        publish_batches(deployment.settings, EVENTS, batches)
    stored_count = len(deployment.read_messages("events"))
    assert stored_count > 0
    assert f"(after {stored_count} messages were sent)" in str(error.value)


def test_a_full_queue_blocks_and_loses_nothing(services):
    options = '{"queue.buffering.max.messages": "7"}'
    with Deployment(services, partitions=1, kafka_options=options) as deployment:
        assert publish_batches(deployment.settings, EVENTS, build_batches(20)) == 200
        assert deployment.read_json("events") == list(range(200))


def test_batches_above_the_topic_limit_are_resent_as_single_messages(deployment):
    admin = AdminClient({"bootstrap.servers": deployment.settings.kafka})
    name = deployment.settings.get_topic_name("events")
    admin.create_topics([NewTopic(name, 1, config={"max.message.bytes": "2000"})])[name].result()
    values = [os.urandom(1_000) for _ in range(50)]
    assert publish_batches(deployment.settings, EVENTS, [[(b"u", v) for v in values]]) == 50
    assert sorted(m.value() for m in deployment.read_messages("events")) == sorted(values)


def test_unacknowledged_messages_raise_and_are_not_counted(services, monkeypatch):
    async def skip_creation(_):
        pass

    monkeypatch.setattr(KafkaBroker, "create_topics", skip_creation)
    options = '{"message.timeout.ms": "300"}'
    with (
        Deployment(services, kafka_options=options) as deployment,
        pytest.raises(DaypartError, match=r"\(after 0 messages were sent\)"),
    ):
        publish_batches(deployment.settings, EVENTS, build_batches(3))
