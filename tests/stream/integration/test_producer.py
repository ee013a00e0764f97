"""`AsyncProducer` on real Kafka."""

import asyncio
import random
import secrets
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from confluent_kafka.admin import NewTopic
from deployment import Deployment
from services import HOST, find_free_port

from daypart.schemas.settings import Settings
from daypart.stream.kafka.client import Cluster
from daypart.stream.kafka.producer import AsyncProducer


@pytest.fixture
def deployment(services):
    with Deployment(services) as deployment:
        yield deployment


def create_topic(deployment, max_bytes):
    name = f"producer-{secrets.token_hex(6)}"
    topic = NewTopic(name, 1, config={"max.message.bytes": str(max_bytes)})
    deployment.admin.create_topics([topic])[name].result()
    return name


def read_messages(deployment, topic):
    with closing(deployment.create_consumer("reader")) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        messages = []
        while not (message := consumer.poll(30)).error():  # the end of the partition is an error
            messages.append(message)
        return messages


@pytest.mark.parametrize("max_bytes", [8 << 10, 128 << 10, 1 << 20])
async def test_only_oversized_messages_are_rejected(deployment, max_bytes):
    topic, rng = create_topic(deployment, max_bytes), random.Random(0)
    oversized = [0, 150, 151, 299]
    values = [rng.randbytes(max_bytes + 1 if row in oversized else 1_000) for row in range(300)]
    messages = [(b"key", value) for value in values]
    headers = [[("row", b"%d" % row)] if row % 2 else None for row in range(300)]
    producer = AsyncProducer(Cluster(deployment.settings))
    sends = [producer.send_messages(topic, messages, headers) for _ in range(2)]
    assert await asyncio.gather(*sends) == [oversized, oversized]
    expected = [(values[row], headers[row]) for row in range(300) if row not in oversized] * 2
    actual = [(message.value(), message.headers()) for message in read_messages(deployment, topic)]
    assert sorted(actual) == sorted(expected)


async def test_sends_larger_than_the_queue_keep_their_order(deployment):
    topic = create_topic(deployment, 1 << 20)
    options = {"queue.buffering.max.messages": "10"}
    producer = AsyncProducer(
        Cluster(Settings(kafka=deployment.settings.kafka, kafka_options=options))
    )
    messages = [(None, b"%d" % index) for index in range(200)]
    parts = messages[:150], [], messages[150:]
    assert await asyncio.gather(*(producer.send_messages(topic, p) for p in parts)) == [[], [], []]
    assert [(m.key(), m.value()) for m in read_messages(deployment, topic)] == messages


async def test_offered_messages_are_delivered(deployment):
    topic = create_topic(deployment, 1 << 20)
    producer = AsyncProducer(Cluster(deployment.settings))
    values = [b"%d" % index for index in range(1_000)]
    assert all(producer.offer_message(topic, b"key", value) for value in values)
    await producer.flush_offers(30)
    assert [message.value() for message in read_messages(deployment, topic)] == values


def test_offers_are_dropped_when_their_queue_is_full():
    producer = AsyncProducer(Cluster(Settings(kafka=f"{HOST}:{find_free_port()}")))
    results = [producer.offer_message("served", None, bytes(1 << 20)) for _ in range(20)]
    assert results == [True] * 16 + [False] * 4
