import asyncio
from base64 import b64encode

import pytest
from schema_registry import LocalRegistry
from source_examples import FIELDS, build_record, create_serializer

from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source
from daypart.stream.admin.erased_messages import ErasedMessageFilter
from daypart.stream.store.keys import hash_user_id

CUTOFF_MS = 1_000
CUTOFFS = {hash_user_id(user): CUTOFF_MS for user in ("ada", "17", "-300", 'zoë "z" b')}
PLAYER = Source(topic="player", kind="events", fields=FIELDS)
FILTER = ErasedMessageFilter(CUTOFFS, Settings(sources=[PLAYER]))


def is_erased(value, key=None, topic="events", timestamp_ms=CUTOFF_MS, written_ms=CUTOFF_MS + 9):
    letter = {
        "topic": topic,
        "timestamp_ms": timestamp_ms,
        "key_base64": key and b64encode(key).decode(),
        "value_base64": value and b64encode(value).decode(),
    }
    return asyncio.run(FILTER.is_letter_erased(letter, written_ms))


@pytest.mark.parametrize(
    "value",
    [
        b'{"user_id": "ada"}',
        b'{"user_id":17,"track_id":',
        b'{"user_id": "ada',
        b'[{"user_id": "bob"}, {"user_id": "\\u0061da"}]',
        b'{"track_id": "t, "userId": "zo\\u00eb \\"z\\" b"}',
        b"{'user_id': 'ada'}",
        b'"{\\"user_id\\": \\"ada\\"}"',
        b"t42,ada,1700000000",
        b"\xff\xfeuser_id=ada&track_id=t",
        '{"user_id": "ada"}'.encode("utf-16"),
        b"\0\0\0\0\x01\x06ada\x06t42",  # Avro
        b"\0\0\0\0\x01\0\x0a\x03adaB\x01t",  # Protobuf
    ],
)
def test_unkeyed_message_that_names_an_erased_user_is_erased(value):
    assert is_erased(value)


@pytest.mark.parametrize(
    "value", [b'{"user_id": "bob", "track_id": 17, "context": {"a": "ada"', b"adam,170", b"", None]
)
def test_other_message_is_erased_only_by_its_key(value):
    assert not is_erased(value)
    assert is_erased(value, key=b"ada")


def test_source_message_is_matched_by_its_configured_path():
    assert is_erased(b'{"user": {"id": 17}, "user_id": "bob"}', topic="player")
    assert is_erased(b'{"user": {"id": "ada"', topic="player")
    assert not is_erased(b'{"user": {"id": "bob"}, "item": {"id": 17}}', topic="player")


@pytest.mark.parametrize("wire_format", ["avro", "protobuf"])
@pytest.mark.parametrize("user_id", [17, -300])
async def test_integer_user_id_in_a_binary_message_is_matched(wire_format, user_id):
    async def is_value_erased(value, fields=FIELDS):
        source = Source(topic="player", kind="events", format=wire_format, fields=fields)
        settings = Settings(sources=[source], schema_registry=registry.url)
        erased_filter = ErasedMessageFilter(CUTOFFS, settings)
        return await erased_filter.is_message_erased("player", None, value, CUTOFF_MS)

    with LocalRegistry() as registry:
        serialize = create_serializer(registry, wire_format)
        value = serialize(build_record(user={"id": user_id}))
        assert await is_value_erased(value)
        assert await is_value_erased(value, {"user_id": "wrong.path"})
        assert await is_value_erased(value[:-2])  # malformed
        assert await is_value_erased(b"\0\0\0\0\x63" + value[5:])  # an unknown schema
        other_value = serialize(build_record(item={"id": "ada"}, played_ms=user_id))
        assert not await is_value_erased(other_value)


def test_only_messages_before_the_erasure_are_erased():
    assert not is_erased(b"ada", timestamp_ms=CUTOFF_MS + 1)
    assert is_erased(b"ada", timestamp_ms=CUTOFF_MS + 10**9, written_ms=CUTOFF_MS)
