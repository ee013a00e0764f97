"""A model's top items, as recommendation messages."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from daypart.batch.models.data import RESERVED_COLUMNS
from daypart.batch.models.recommender import Recommender
from daypart.batch.models.top import TopK
from daypart.batch.progress import show_progress

_BATCH_CANDIDATES = 200_000


def build_recommendation_messages(
    model: Recommender,
    rows: pd.DataFrame,
    top: int,
    exclude_seen: bool,
    common_fields: dict[str, str],
    id_seed: int,
) -> Iterator[list[tuple[bytes, bytes]]]:
    """Yield batches of (user ID, JSON message): `top` candidates for each of `rows`, in order.

    A message carries its row's `timestamp` (epoch milliseconds) and `time_zone`, and the other
    columns as its context, and `common_fields`. Its ID is a hash of its content, seeded with
    `id_seed`, and its row's number.
    """
    prefixes = [b'{"track_id":%b,"score":' % orjson.dumps(item) for item in model.items.tolist()]
    item_prefixes, batch_size = pa.array(prefixes, pa.binary()), max(_BATCH_CANDIDATES // top, 256)
    with show_progress(None, "recommending", total=len(rows), unit="row") as bar:
        for start in range(0, len(rows), batch_size):
            batch = rows.iloc[start : start + batch_size]
            lists = _serialize_candidates(model.recommend(batch, top, exclude_seen), item_prefixes)
            messages = []
            for row_number, fields, items in zip(
                count(start + 1), _build_fields(batch), lists, strict=False
            ):
                fields.update(common_fields)
                body = b'%b,"candidates":[%b]}' % (orjson.dumps(fields)[1:-1], items)
                digest = xxh3_64_hexdigest(body, id_seed).encode()
                message = b'{"request_id":"%b-%d",%b' % (digest, row_number, body)
                messages.append((fields["user_id"].encode(), message))
            yield messages
            bar.update(len(batch))


def _build_fields(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Build each row's message without `request_id` and `candidates`. Omit empty cells."""
    if "timestamp" in rows:
        times = rows["timestamp"].to_numpy().astype("datetime64[ms]")
        texts = np.datetime_as_string(times, timezone="UTC").tolist()
        rows = rows.assign(timestamp=[text.replace(".000", "") for text in texts])
    messages = [{"user_id": user, "context": {}} for user in rows["user_id"].tolist()]
    for name in rows.columns.drop("user_id"):
        for message, cell in zip(messages, rows[name].tolist(), strict=True):
            if cell:
                (message if name in RESERVED_COLUMNS else message["context"])[name] = cell
    return messages


def _serialize_candidates(top: TopK, prefixes: Any) -> list[bytes]:
    """Serialize each list as JSON without brackets. Arrow avoids a Python object per item."""
    is_valid = top.items >= 0
    scores = pa.array(top.scores[is_valid].astype(np.float32)).cast(pa.string()).cast(pa.binary())
    items = pc.binary_join_element_wise(prefixes.take(top.items[is_valid]), scores, b"}", b"")
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(is_valid.sum(axis=1))), items)
    joined: list[bytes] = pc.binary_join(lists, b",").to_pylist()
    return joined
