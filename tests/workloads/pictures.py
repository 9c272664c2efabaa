"""Encodes and decodes a picture with libgd, whose codecs have much handwritten assembly."""

import ctypes
import hashlib

gd = ctypes.CDLL("libgd.so.3")


def call(name: str, *arguments: object) -> ctypes.c_void_p:
    procedure = getattr(gd, f"gdImage{name}")
    procedure.restype = ctypes.c_void_p
    return ctypes.c_void_p(procedure(*arguments))


def encode(picture: ctypes.c_void_p, codec: str) -> bytes:
    size = ctypes.c_int()
    start = call(f"{codec}Ptr", picture, ctypes.byref(size), 80)
    return ctypes.string_at(start, size.value)


original = call("CreateTrueColor", 160, 128)
for step in range(300):
    call("FilledEllipse", original, step * 37 % 160, step * 53 % 128, step % 41, step % 29, step * 0x9E377 % (1 << 24))
for codec in ["Png", "Jpeg", "Webp", "Tiff", "Avif", "Heif"]:
    packed = encode(original, codec)
    decoded = call(f"CreateFrom{codec}Ptr", len(packed), packed)
    print(codec, len(packed), hashlib.sha1(encode(decoded, "Png")).hexdigest() if decoded else "cannot be read")
