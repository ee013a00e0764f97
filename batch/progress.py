"""Progress bars on stderr, shown only on a terminal and only after one second."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def show_progress(
    items: Iterable[object] | None = None,
    description: str = "",
    *,
    total: float | None = None,
    unit: str = "it",
) -> tqdm[Any]:
    """Wrap `items` in a progress bar. Without `items`, call its `update` in a `with` block."""
    scaled = unit != "it"
    return tqdm(
        items, description, total, unit=unit, unit_scale=scaled, disable=None, delay=1, leave=False
    )
