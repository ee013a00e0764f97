"""The stochastic gradient step of the whole matrix-factorisation family, for both losses."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daypart.batch.models.data import Codes
from daypart.ranking.arrays import Floats, Floats32, Ints, compile_fast_kernel, compile_kernel

USER, ITEM, TARGET, CELLS = range(4)  # a row's columns; TARGET holds the bits of a float32
NO_CELL = 0  # the sentinel for an unobserved cell, whose bias stays zero

_PREFETCH_DISTANCE = 16  # in rows
_CACHE_LINE_FLOATS = 16


class Parameters(NamedTuple):
    """score = exp(Σ scaling biases) · (origin + Σ other biases + p_u·q_i) − origin."""

    users: Floats32  # (users, factors)
    items: Floats32  # (items, factors)
    biases: Floats32  # (cells,)
    origin: np.float32  # how far the zero of the rating scale is below the targets' zero


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_element(context: Any, array: Any, index: Any) -> Any:
    """Start loading a contiguous array's element at this flat index into the cache."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, high_locality, is_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, for_reading, high_locality, is_data])

    return types.void(array, types.intp), generate_code


@compile_kernel
def shuffle_into(rows: Codes, columns: tuple[Codes, ...], draws: Floats) -> None:
    """Fill `rows` from `columns` by Fisher-Yates shuffle, given `(rows,)` `draws` in [0, 1)."""
    for row in range(len(rows)):
        prefetch_row = min(row + _PREFETCH_DISTANCE, len(rows) - 1)
        _prefetch_element(rows, int(draws[prefetch_row] * (prefetch_row + 1)) * len(columns))
        swap_row = int(draws[row] * (row + 1))
        for column in range(len(columns)):
            rows[row, column] = rows[swap_row, column]
            rows[swap_row, column] = columns[column][row]


@compile_fast_kernel
def run_epoch(  # noqa: C901 (calls between kernels would cost as much as a step does)
    model: Parameters,
    rate: np.float32,
    regularization: np.float32,
    sides: tuple[Codes, ...],
    additive: tuple[int, ...],
    scaling: Ints | None,
) -> None:
    """Update `model` in place with one SGD pass over the rows, in order.

    A side is (rows, CELLS + terms), with the columns named above. With one side, the loss is the
    squared error from TARGET. With two it is BPR's, −ln sigmoid(first score − second score).
    `additive` and `scaling` are the columns of the cells that add to the score and scale it.
    The tuple parameters have compile-time lengths, which halves the run time.
    """
    p, q, biases, origin = model
    rows, factor_count = sides[0], p.shape[1]
    targets = rows.view(np.float32)
    decay = np.float32(1) - rate * regularization
    for row in range(len(rows)):
        # Shuffled rows miss the cache, which would otherwise cost more than the arithmetic.
        prefetch_row = min(row + _PREFETCH_DISTANCE, len(rows) - 1)
        _prefetch_element(biases, rows[prefetch_row, CELLS])
        for factor in range(0, factor_count, _CACHE_LINE_FLOATS):
            _prefetch_element(p, rows[prefetch_row, USER] * factor_count + factor)
            for side in range(len(sides)):
                _prefetch_element(q, sides[side][prefetch_row, ITEM] * factor_count + factor)

        user = np.uint32(rows[row, USER])
        score, scale = np.float32(0), np.float32(1)
        for side in range(len(sides) - 1, -1, -1):
            item, score = np.uint32(sides[side][row, ITEM]), -score
            for term in range(len(additive)):
                score += biases[np.uint32(sides[side][row, CELLS + term])]
            for factor in range(factor_count):
                score += p[user, factor] * q[item, factor]
        if scaling is not None:
            for column in scaling:
                scale *= np.exp(biases[rows[row, column]])

        if len(sides) == 2:
            step = rate / (np.float32(1) + np.exp(min(score, np.float32(30))))
        else:
            score = scale * (origin + score)
            step = rate * (targets[row, TARGET] + origin - score)
        if scaling is not None:
            for column in scaling:
                cell = rows[row, column]
                biases[cell] = decay * biases[cell] + step * score / (1 + origin * origin)
        step *= scale
        for side in range(len(sides)):
            item = np.uint32(sides[side][row, ITEM])
            for term in range(len(additive)):
                cell = np.uint32(sides[side][row, CELLS + term])
                biases[cell] = decay * biases[cell] + step
            for factor in range(factor_count):
                user_value, item_value = p[user, factor], q[item, factor]
                p[user, factor] = decay * user_value + step * item_value
                q[item, factor] = decay * item_value + step * user_value
            step = -step
        if len(sides) == 2:
            biases[NO_CELL] = 0
