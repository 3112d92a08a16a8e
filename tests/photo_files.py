"""Writes the files that Pillow cannot: colour profiles, and colour in 16 bits."""

import io
import itertools
import struct
import zlib

import numpy as np

D50 = 0.9642, 1, 0.8249
# The primaries' X, Y and Z under D50
SRGB = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]
P3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]


def encoded(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def _fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(65536 * number) for number in numbers))


def _profile(kind, space, connection, tags):
    tags[b"wtpt"] = b"XYZ \0\0\0\0" + _fixed(*D50)
    table, bodies, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += struct.pack(">4sII", name, start + len(bodies), len(body))
        bodies += body + bytes(-len(body) % 4)
    fields = start + len(bodies), 0x02100000, kind, space, connection, b"acsp", _fixed(*D50)
    return struct.pack(">I4xI4s4s4s12x4s28x12s48x", *fields) + table + bodies


def _curve(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(256 * gamma))


def rgb_profile(primaries, gamma):
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + _fixed(*xyz)
        tags[channel + b"TRC"] = _curve(gamma)
    return _profile(b"mntr", b"RGB ", b"XYZ ", tags)


def grey_profile(gamma):
    return _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": _curve(gamma)})


def grey_inks_profile():
    """A press whose four inks are all grey: each takes a quarter off the lightness."""
    corners = [
        (255 - 255 * sum(inks) // 4, 128, 128) for inks in itertools.product((0, 1), repeat=4)
    ]
    head = struct.pack(">4s4xBBBx", b"mft1", 4, 3, 2) + _fixed(*np.eye(3).ravel())
    table = head + 4 * bytes(range(256)) + np.uint8(corners).tobytes() + 3 * bytes(range(256))
    return _profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def deep_png(values):
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = png_chunk(b"IHDR", header), png_chunk(b"IDAT", rows), png_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def deep_tiff(values, order="<", deflate=False, more=()):
    """more: tags, each a number, a type, a count and a value that fits 16 bits."""
    height, width, channels = values.shape
    strip = values.astype(values.dtype.newbyteorder(order)).tobytes()
    strip = zlib.compress(strip) if deflate else strip
    plain = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1}
    plain |= {262: 2 if channels > 1 else 1, 273: 8, 277: channels, 278: height, 279: len(strip)}
    plain[339] = {"u": 1, "i": 2, "f": 3}[values.dtype.kind]
    tags = sorted([*((tag, 3, 1, value) for tag, value in plain.items()), *more])
    table = b"".join(struct.pack(f"{order}HHIH2x", *tag) for tag in tags)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return head + strip + struct.pack(f"{order}H", len(tags)) + table + bytes(4)
