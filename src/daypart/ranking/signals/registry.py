"""The registries of history signals and gates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daypart.ranking.arrays import Floats32, Ints, Records, compile_helper

SignalKernel = Callable[[Records, Ints, Records], None]


class Registry:
    """Kernels that each fill named columns of one table with non-negative values."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._kernels: list[SignalKernel] = []

    def add(self, *names: str) -> Callable[[SignalKernel], SignalKernel]:
        """Compile and register `function(events, hits, out)`, which fills `names` of `out`."""

        def register(function: SignalKernel) -> SignalKernel:
            self.reserve_columns(*names)
            self._kernels.append(compile_helper(function))
            return self._kernels[-1]

        return register

    def reserve_columns(self, *names: str) -> int:
        """Add columns that the caller fills, and return the index of the first."""
        self.names += names
        return len(self.names) - len(names)

    def combine_kernels(self) -> Callable[[Records, Ints, Floats32], None]:
        """Return a helper that runs every kernel on a zeroed `[rows, names]` table.

        Its `events` must not be empty.
        """
        # numba can't loop over functions without an indirect call, which it does not cache.
        kernels = {f"kernel_{index}": kernel for index, kernel in enumerate(self._kernels)}
        row_dtype = np.dtype([(name, np.float32) for name in self.names])
        namespace: dict[str, Any] = {**kernels, "np": np, "ROW": row_dtype}
        lines = ["def fill_table(events, hits, table):", "rows = np.frombuffer(table, ROW)"]
        exec("\n    ".join([*lines, *(f"{k}(events, hits, rows)" for k in kernels)]), namespace)
        fill_table: Callable[[Records, Ints, Floats32], None] = namespace["fill_table"]
        return compile_helper(fill_table)


SIGNALS = Registry()  # a row for each candidate
GATES = Registry()  # one row for the listener
