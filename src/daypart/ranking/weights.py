"""The serialized form of fitted weights: a line of JSON, the statistics, any attached model.

Format 1 has no statistics, validation score or feature width.
"""

import io
import zipfile
from functools import cache
from importlib import resources
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator
from xxhash import xxh3_64

from daypart.ranking.arrays import Floats32
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData
from daypart.ranking.factor_model.factors import ExportedFactors
from daypart.ranking.scorers.network import Network
from daypart.ranking.signals.compute import GATE_NAMES, LINEAR_NAMES, SIGNAL_NAMES
from daypart.ranking.signals.linear import SignalInputs
from daypart.ranking.statistics import Statistics, build_empty_statistics
from daypart.schemas.errors import DaypartError, format_validation_error

_Number = Annotated[float, Field(ge=-1e9, le=1e9)]
_RowCount = Annotated[int, Field(ge=1, lt=2**30)]
_EdgeCount = Annotated[int, Field(ge=0, lt=2**32)]
_HASH_CHUNK_BYTES = 1 << 22


class _StoredInput(BaseModel):
    half: float = Field(ge=1e-9, le=1e12)
    weights: list[_Number]


class _StoredWeights(BaseModel):
    """Keyed by signal name, so that stored weights stay valid when a signal is added."""

    format: Literal["daypart-weights"]
    format_version: Literal[1, 2]
    fitted_until: int | None = None
    validation_ndcg: float | None = None
    feature_width: int | None = Field(default=None, ge=0)
    statistics: tuple[_RowCount, _EdgeCount, _RowCount, _EdgeCount] | None = None
    linear: dict[str, Annotated[list[_Number], Field(min_length=2, max_length=2)]]
    signals: dict[str, _StoredInput]
    gates: dict[str, _StoredInput]
    bias: list[_Number]
    output: list[_Number]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        rows = [entry.weights for entry in (*self.signals.values(), *self.gates.values())]
        if any(len(row) != len(self.bias) for row in (*rows, self.output)):
            raise ValueError("the hidden layer's rows differ in length")
        known = (self.linear, LINEAR_NAMES), (self.signals, SIGNAL_NAMES), (self.gates, GATE_NAMES)
        if unknown := [name for entries, names in known for name in entries if name not in names]:
            raise ValueError(f"this version of Daypart has no signal {unknown[0][:64]!r}")
        return self


class Weights:
    """A network, statistics and an optional factor model. `version` is a hash of them all.

    The statistics are views of `data`, and no step of loading them holds the GIL for long.
    """

    def __init__(self, data: bytes) -> None:
        text_length = data.find(b"\n") + 1 or len(data)
        text, arrays = data[:text_length], memoryview(data).toreadonly()[text_length:]
        try:
            stored = _StoredWeights.model_validate_json(text)
        except ValidationError as error:
            reason = format_validation_error(error)
            raise DaypartError(f"the weights can't be used: {reason}") from None
        self._data = data
        self.version = _hash_content(data)
        self.fitted_until = stored.fitted_until  # the last training event, in epoch ms
        self.validation_ndcg = stored.validation_ndcg  # NDCG@10 in `fit`'s validation period
        self.feature_width = stored.feature_width  # of the catalogue that they were fitted with
        self.statistics, size = _unpack_statistics(arrays, stored.statistics)
        self.model = _unpack_model(arrays[size:]) if len(arrays) > size else None
        self.network = Network(
            *_align_inputs(stored.signals, SIGNAL_NAMES, len(stored.bias)),
            *_align_inputs(stored.gates, GATE_NAMES, len(stored.bias)),
            np.array(stored.bias, np.float32),
            np.array(stored.output, np.float32),
            np.array([stored.linear.get(name, (0, 0)) for name in LINEAR_NAMES], np.float32),
        )
        rows = zip(LINEAR_NAMES, self.network.linear, strict=True)
        self._unused_signals = frozenset(name for name, row in rows if not row.any())

    @property
    def keeps_upstream_order(self) -> bool:
        """Whether `blend` returns every list in its upstream order under these weights."""
        used = set(LINEAR_NAMES) - self._unused_signals
        return not self.network.output.any() and used <= {"upstream_rank", "upstream_score"}

    def build_signal_inputs(self, batch: CandidateBatch, tracks: TrackData) -> SignalInputs:
        """Return the inputs from which the signals of `batch` are computed for these weights."""
        return SignalInputs(
            batch, tracks, self.model, self.statistics, self._unused_signals, self.feature_width
        )

    @classmethod
    def from_network(
        cls,
        network: Network,
        model: ExportedFactors | None = None,
        fitted_until: int | None = None,
        *,
        statistics: Statistics | None = None,
        validation_ndcg: float | None = None,
        feature_width: int | None = None,
    ) -> Self:
        """Serialize `network` and the rest in format 2, and load the result."""
        stored = _StoredWeights(
            format="daypart-weights",
            format_version=2,
            fitted_until=fitted_until,
            validation_ndcg=validation_ndcg,
            feature_width=feature_width,
            statistics=statistics.sizes if statistics else None,
            linear=dict(zip(LINEAR_NAMES, map(_round_values, network.linear), strict=True)),
            signals=_name_inputs(SIGNAL_NAMES, network.halves, network.hidden),
            gates=_name_inputs(GATE_NAMES, network.gate_halves, network.gate_hidden),
            bias=_round_values(network.bias),
            output=_round_values(network.output),
        )
        arrays = io.BytesIO()
        if model is not None:
            np.savez(arrays, allow_pickle=False, **model.to_arrays())
        text = stored.model_dump_json().encode()
        padding = b" " * (-(len(text) + 1) % 64) if statistics else b""  # aligns the arrays
        tables = statistics.to_bytes() if statistics else b""
        return cls(b"".join((text, padding, b"\n", tables, arrays.getvalue())))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(data)

    def to_bytes(self) -> bytes:
        return self._data


@cache
def load_shipped_weights() -> Weights:
    return Weights(resources.files("daypart.ranking").joinpath("shipped_weights.json").read_bytes())


@cache
def build_upstream_weights() -> Weights:
    """Build weights that keep every list in its upstream order."""
    return Weights(
        b'{"format":"daypart-weights","format_version":1,"linear":{"upstream_rank":[1,1]},'
        b'"signals":{},"gates":{},"bias":[],"output":[]}\n'
    )


def _round_values(values: Floats32) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]


def _name_inputs(names: list[str], halves: Floats32, hidden: Floats32) -> dict[str, _StoredInput]:
    rows = zip(names, _round_values(halves), hidden, strict=True)
    return {
        name: _StoredInput(half=half, weights=_round_values(row))
        for name, half, row in rows
        if row.any()
    }


def _align_inputs(
    inputs: dict[str, _StoredInput], names: list[str], unit_count: int
) -> tuple[Floats32, Floats32]:
    rows = [inputs.get(name) or _StoredInput(half=1, weights=[0] * unit_count) for name in names]
    return (
        np.array([row.half for row in rows], np.float32),
        np.array([row.weights for row in rows], np.float32),
    )


def _hash_content(data: bytes) -> str:
    hasher, view = xxh3_64(), memoryview(data)
    for start in range(0, len(data), _HASH_CHUNK_BYTES):  # other threads run between chunks
        hasher.update(view[start : start + _HASH_CHUNK_BYTES])
    return hasher.hexdigest()[:12]


def _unpack_statistics(
    arrays: memoryview, sizes: tuple[int, int, int, int] | None
) -> tuple[Statistics, int]:
    try:
        return Statistics.from_buffer(arrays, sizes) if sizes else (build_empty_statistics(), 0)
    except ValueError:
        raise DaypartError("the weights can't be used: their statistics are damaged") from None


def _unpack_model(arrays: memoryview) -> ExportedFactors:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(arrays)) as stored:
            return ExportedFactors.from_arrays(dict(stored))
    except EOFError, KeyError, ValueError, zipfile.BadZipFile:
        raise DaypartError("the weights can't be used: their attached model is damaged") from None
