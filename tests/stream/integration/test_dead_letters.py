"""Dead letters and responses on real Kafka, with topics that allow only small messages."""

import json
import random
import secrets
from base64 import b64encode
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic
from deployment import Deployment

from daypart.stream.kafka.protocols import DEAD_LETTERS, RERANKED

LARGE_VALUE = b64encode(random.Random(0).randbytes(700_000))  # its dead letter exceeds 1 MiB


@pytest.fixture(scope="module")
def live(create_service_environment):
    with Deployment(create_service_environment()) as deployment:
        get_name = deployment.settings.get_topic_name
        topics = [
            NewTopic(get_name(RERANKED), 1, config={"max.message.bytes": str(256 << 10)}),
            NewTopic(get_name(DEAD_LETTERS), 1),  # the broker's default limit
        ]
        for future in deployment.admin.create_topics(topics).values():
            future.result()
        deployment.start().wait_until_ready()
        yield deployment


def list_values(deployment):
    status, out, err = deployment.run("dead-letters", "--json")
    assert status == 0, err
    return {json.loads(line)["value_text"].encode() for line in out.splitlines()}


def test_large_explained_response_keeps_its_top_explanations(live):
    candidates = [{"track_id": f"t{index}", "score": 1 / index} for index in range(1, 5_001)]
    requests = [
        {
            "request_id": str(row),
            "user_id": "u",
            "candidates": candidates[: None if row == 9 else 5],
        }
        for row in range(20)
    ]
    live.produce("recommendations", [(b"u", item | {"explain": True}) for item in requests])
    responses = live.read_responses()
    assert len(responses) == len(requests)
    assert ["explanation" in item for item in responses["9"]["items"]] == [
        rank < 100 for rank in range(5_000)
    ]
    assert all("explanation" in item for item in responses["10"]["items"])


def test_erased_users_messages_are_neither_listed_nor_resent(live):
    erased = [
        (b"ada", b"junk"),
        (None, b'{"user_id": "ada", "track_id": '),
        (None, b'{"user_id": "ada", "a": "%s"}' % LARGE_VALUE),
    ]
    retained = [(None, b'{"user_id": "bob", "track_id": "ada"}'), (b"bob", LARGE_VALUE)]
    live.ingest_events(erased + retained)
    assert sum(letter["value_base64"] is None for letter in live.read_json("dead-letters")) == 2
    assert list_values(live) == {value for _, value in erased + retained}

    live.run_json("forget", "ada")
    retained.append((b"ada", b"after the erasure"))
    live.ingest_events(retained[-1:])
    assert list_values(live) == {value for _, value in retained}
    # The extra letter is only the position of an erased message that was too large to copy.
    assert len(live.run("tail", "dead-letters", "--all").out.splitlines()) == len(retained) + 1
    assert len(live.run("tail", "events", "--all").out.splitlines()) == len(retained)
    assert live.run_json("dead-letters", "resend") == {"resent": len(retained)}
    live.wait_until_drained()
    assert list_values(live) == {value for _, value in retained}  # rejected again


def test_listing_escapes_terminal_control_characters(services):
    text = "\x1b]0;title\x07\x9b2J\r\n\u202e\x7f"
    with Deployment(services) as deployment:
        deployment.create_topics()
        origin = {"topic": text, "topic_id": "", "partition": 0, "offset": 0, "timestamp_ms": 0}
        message = {"key_base64": None, "value_base64": b64encode(text.encode()).decode()}
        deployment.produce("dead-letters", [(None, {"reason": text, **origin, **message})])
        lines = deployment.run("dead-letters").out.removesuffix("\n").split("\n")
        assert [line.count(r"\x1b]0;title\x07") for line in lines] == [2, 1, 0]
        json_line = deployment.run("dead-letters", "--json").out.removesuffix("\n")
        assert json.loads(json_line)["value_text"] == text
        assert all(line.isprintable() for line in [*lines, json_line])


def test_resend_returns_letters_to_any_topic(services):
    with Deployment(services) as deployment:
        deployment.create_topics()
        source = f"player-{secrets.token_hex(6)}"
        deployment.admin.create_topics([NewTopic(source, 1)])[source].result()
        letter = {
            "reason": "",
            "partition": 0,
            "offset": 0,
            "timestamp_ms": 0,
            "key_base64": "aw==",
        }
        topics = source, f"{deployment.settings.prefix}.catalog"
        letters = [letter | {"topic": t, "topic_id": t, "value_base64": "e30="} for t in topics]
        deployment.produce("dead-letters", [(None, item) for item in letters])
        assert deployment.run_json("dead-letters", "resend") == {"resent": 2}
        with closing(deployment.create_consumer("reader")) as consumer:
            for topic in topics:
                partitions = consumer.list_topics(topic, 30).topics[topic].partitions
                ends = [
                    consumer.get_watermark_offsets(TopicPartition(topic, p), 30)[1]
                    for p in partitions
                ]
                assert sum(ends) == 1
