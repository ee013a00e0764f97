from types import SimpleNamespace

import orjson

from daypart.schemas.messages import RECOMMENDATION
from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source
from daypart.stream.kafka.decoding import BatchDecoder
from daypart.stream.kafka.protocols import RERANKED
from daypart.stream.serving.handler import RequestHandler

TRACE = [("traceparent", b"00-ab-cd-01")]


async def test_source_requests_use_the_deserializer_of_their_topic_and_keep_their_headers():
    sent_messages = []

    async def send_messages(topic, messages, headers=None):
        assert topic == RERANKED
        assert headers == [TRACE]
        sent_messages.extend(messages)
        return []

    async def echo_requests(requests):
        return [SimpleNamespace(value=orjson.dumps(request)) for request in requests]

    source = Source(topic="lists", kind="recommendations", fields={"user_id": "user.id"})
    handler = RequestHandler(
        BatchDecoder("lists", RECOMMENDATION, source, Settings()),
        SimpleNamespace(rerank_requests=echo_requests),
        SimpleNamespace(send_messages=send_messages),
        SimpleNamespace(retry_with_backoff=lambda operation: operation()),
    )
    request = {"request_id": "r", "user": {"id": "ada"}, "candidates": [{"track_id": "t"}]}
    values = [b"[]", orjson.dumps(request)]
    errors = await handler(SimpleNamespace(topic="lists", values=values, headers=[None, TRACE]))
    assert errors == {0: "the message is not an object or a record"}
    assert [key for key, _ in sent_messages] == [b"ada"]
