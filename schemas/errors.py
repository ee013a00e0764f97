"""The user-facing error type."""

from pydantic import ValidationError


class DaypartError(Exception):
    """An error that the user can fix. Its message names the cause."""


def format_validation_error(error: ValidationError) -> str:
    """Format the first failure as `field: reason`, without the input, which may be secret."""
    first = error.errors(include_url=False, include_input=False)[0]
    # A union adds the name of each branch, such as `constrained-str`, to the path.
    path = [str(part) for part in first["loc"] if not _is_union_branch(str(part))]
    reason = first["msg"].removeprefix("Value error, ")
    return f"{'.'.join(path)[:200]}: {reason}" if path else reason


def _is_union_branch(part: str) -> bool:
    return part in {"datetime", "float", "str"} or part.startswith(("constrained-", "function-"))
