import base64

from sidecar import run_sidecar

from daypart.schemas import limits

PLAY = {"user_id": "u", "track_id": "t", "timestamp": 1_700_000_000}


async def test_invalid_messages_become_dead_letters():
    invalid = [b"{", None, b'{"user_id": "u"}', b" " * (limits.MESSAGE_BYTES + 1)]
    async with run_sidecar() as daypart:
        await daypart.send("events", [PLAY, *invalid, PLAY | {"track_id": "other"}])
        assert (await daypart.profile("u"))["events"] == 2
    letters = daypart.read_json("dead-letters")
    assert [letter["offset"] for letter in letters] == [1, 2, 3, 4]
    assert [
        item["value_base64"] and base64.b64decode(item["value_base64"]) for item in letters
    ] == invalid
    for letter, cause in zip(letters, ["JSON", "tombstone", "track_id", "limit"], strict=True):
        assert cause in letter["reason"]


async def test_a_context_value_over_the_limit_does_not_cost_the_event():
    fields = {"features": {"a": 1}}
    log = [PLAY | fields | {"event_id": i, "context": {"mood": i}} for i in range(50)]
    other_user = PLAY | fields | {"user_id": "v", "context": {"mood": "calm"}}
    async with run_sidecar(features="a", contexts="mood", context_values=8) as daypart:
        await daypart.send("events", [*log, other_user])
        profile = await daypart.profile("u")
        assert (profile["events"], len(profile["conditions"]["mood"])) == (50, 8)
        assert (await daypart.profile("v"))["conditions"]["mood"].keys() == {"calm"}
    assert daypart.read_json("dead-letters") == []


async def test_an_unknown_event_type_is_a_dead_letter():
    async with run_sidecar() as daypart:
        await daypart.send("events", [PLAY | {"type": kind} for kind in ("like", "play", "share")])
        assert (await daypart.profile("u"))["events"] == 2
    [letter] = daypart.read_json("dead-letters")
    assert (letter["offset"], letter["reason"].partition(":")[0]) == (2, "type")
