"""The framing of TensorBoard's event files. Its own writer imports a hundred modules, which a short run would feel."""

import struct


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)  # CRC-32C, which the standard library lacks.
    return crc


_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def framed(data: bytes) -> bytes:
    """Return `data` as one TFRecord: its length and then itself, each followed by a checksum."""
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)  # The format rotates and offsets it.
