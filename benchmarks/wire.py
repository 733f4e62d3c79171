"""Protobuf with no schema: enough to take a trace apart and to assemble one."""

import struct

Value = int | float | str | bytes
Fields = list[tuple[int, Value]]


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def header(number: int, length: int) -> bytes:
    """What stands before a message of `length` bytes."""
    return varint(number << 3 | 2) + varint(length)


def encode(*fields: tuple[int, Value]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts.append(varint(number << 3) + varint(value))
        elif isinstance(value, float):
            parts.append(varint(number << 3 | 1) + struct.pack("<d", value))
        else:
            data = value.encode() if isinstance(value, str) else value
            parts.append(header(number, len(data)) + data)
    return b"".join(parts)


def decode(data: Value) -> Fields:
    """Strings and messages both come as bytes."""
    assert isinstance(data, bytes)
    fields: Fields = []
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            at += 1
            value |= (data[at - 1] & 0x7F) << shift
            shift += 7
            if data[at - 1] < 0x80:
                return value

    while at < len(data):
        key = number()
        if key & 7 == 0:
            fields.append((key >> 3, number()))
            continue
        length = {1: 8, 5: 4}.get(key & 7) or number()
        piece, at = data[at : at + length], at + length
        real = struct.unpack("<d", piece)[0] if key & 7 == 1 else piece
        fields.append((key >> 3, real))
    return fields
