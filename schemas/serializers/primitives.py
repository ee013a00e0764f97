"""The values that Avro and Protobuf share. A malformed one raises `IndexError`."""

from datetime import datetime, timedelta

from daypart.schemas.epoch import EPOCH

_MICROSECOND = timedelta(microseconds=1)
# What each byte of a varint adds, without the sign bit. A look-up is faster than the arithmetic.
_BYTE_VALUES = [[(byte & 127) << shift >> 1 for byte in range(256)] for shift in range(0, 70, 7)]


def read_long(data: bytes, position: int) -> tuple[int, int]:
    """Read a zigzag varint. Return it and the position after it."""
    magnitude, is_negative = 0, data[position] & 1
    for byte_values in _BYTE_VALUES:
        byte = data[position]
        position += 1
        magnitude += byte_values[byte]
        if byte < 128:
            return ~magnitude if is_negative else magnitude, position
    raise IndexError


def read_length(data: bytes, position: int) -> tuple[int, int]:
    """Read a zigzag varint that must not be negative. Return it and the position after it."""
    length, position = read_long(data, position)
    if length < 0:
        raise IndexError
    return length, position


def convert_timestamp(microseconds: int) -> datetime | int:
    """Return `microseconds` itself if it is out of range, since its field may not be mapped."""
    try:
        return EPOCH + _MICROSECOND * microseconds
    except OverflowError:
        return microseconds
