"""The compiled event mapping equals the interpreted one."""

from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daypart.schemas.mapping import FieldMapping
from daypart.schemas.serializers.compiled_mapping import CompiledEventMapping
from daypart.schemas.settings import RankingSettings
from daypart.schemas.sources import Source

SETTINGS = RankingSettings(contexts=("activity",), features=("energy", "taste[2]"))
KEYS = st.sampled_from(
    "user id user.id userId artist title action tz context features activity energy taste_0 "  # noqa: SIM905
    "taste_1 items played_ms '\"".split()
)
VALUES = st.recursive(
    st.sampled_from([None, "", "skip", "Buffering", "UTC+2", 0, 1, True, 0.5]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=5,
)


def map_or_describe_error(mapping, record):
    try:
        return mapping.map_record(record)
    except ValueError as error:
        return str(error)


def list_objects(value):
    if isinstance(value, dict):
        return [value, *list_objects(list(value.values()))]
    return [o for item in value for o in list_objects(item)] if isinstance(value, list) else []


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"track_id": "items.0.id", "context.activity": "user.activity"},
        {"track_id": "artist+title", "context": "user", "type": "items.action"},
    ],
)
@given(record=st.dictionaries(KEYS, VALUES, min_size=4, max_size=10), data=st.data())
def test_results_are_equal_while_the_shape_changes(fields, record, data):
    source = Source(topic="topic", kind="events", fields=fields, types={"buffering": "ignore"})
    compiled = CompiledEventMapping(source, SETTINGS)
    interpreted = FieldMapping("events", source.fields, source.types, SETTINGS)
    for _ in range(4):
        expected = map_or_describe_error(interpreted, deepcopy(record))
        assert [map_or_describe_error(compiled, record) for _ in range(2)] == [expected] * 2
        record = deepcopy(record)
        objects = list_objects(record)
        target = objects[data.draw(st.integers(0, len(objects) - 1))]
        target[data.draw(st.sampled_from([*target, "id"]))] = data.draw(VALUES)


def test_records_with_unbounded_shapes_are_mapped_in_bounded_memory():
    mapping = CompiledEventMapping(Source(topic="topic", kind="events"), SETTINGS)
    for index in range(100):
        for record in ({"flags": {f"flag{index}": 1}}, {f"flag{index}": 1}):
            assert mapping.map_record(record | {"user": index}) == {"user_id": index}
    assert sum(map(len, mapping._variants.values())) == 8 + 63
