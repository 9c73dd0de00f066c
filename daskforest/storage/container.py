"""The bytes of a model file: a JSON header, and sections of compressed arrays.

docs/model-format.md is the specification.
"""

import json
import math
import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa

MAGIC = b"\x89DFOREST"
VERSION = 2
PREFIX = struct.Struct("<8sIQQ")  # magic, version, the header's stored size and its full size
CHECKSUM = struct.Struct("<I")
PADDING = struct.Struct("<II")  # a skippable Zstandard frame: its magic number and its length
# Writers pad what compresses better, so a reader never allocates out of proportion to the file.
MOST_EXPANSION = 256
DTYPE = re.compile(r"\|[iub]1|<[iu][248]|<f[248]|<[Mm]8\[[A-Za-z]{1,2}\]|(<U|\|S)[1-9]\d{0,3}")
SPOOL_BYTES = 1 << 26  # stay in memory; more goes to a temporary file
PACKERS = 4
# How wrong contents fail, beside the checks: a missing key, a list where a number belongs...
_FAULTS = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError)

Section = dict[str, np.ndarray]


class ModelFileError(ValueError):
    """The file is not a model that this version can load."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


@contextmanager
def refusing_faults(name: str) -> Iterator[None]:
    """Whatever goes wrong while a file's contents are used becomes a `ModelFileError`."""
    try:
        yield
    except (ValueError, *_FAULTS) as error:
        fault = error if isinstance(error, ValueError) else repr(error)
        raise ModelFileError(f"{name} is not a valid model file: {fault}") from error


def write_container(file: IO[bytes], model: dict, sections: Iterable[Section]) -> None:
    """Takes a few sections at a time. They wait in a spool, since the header gives their sizes."""
    contents = []
    with SpooledTemporaryFile(SPOOL_BYTES) as spool, ThreadPoolExecutor(PACKERS) as pool:
        for some in batched(sections, PACKERS, strict=False):
            for section, frame in zip(some, pool.map(_pack, some), strict=True):
                contents.append({"size": spool.write(frame), "arrays": _layout(section)})
        text = json.dumps({"model": model, "sections": contents}, default=np.generic.item).encode()
        header, checksum = _compress(text), 0
        prefix = PREFIX.pack(MAGIC, VERSION, len(header), len(text))
        spool.seek(0)
        for part in chain([prefix, header], iter(partial(spool.read, 1 << 22), b"")):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
    file.write(CHECKSUM.pack(checksum))


def read_verified(file: IO[bytes], name: str) -> memoryview:
    """The bytes of an intact file of a known version, less the checksum."""
    prefix = file.read(PREFIX.size)
    if not prefix.startswith(MAGIC):
        raise ModelFileError(f"{name} is not a daskforest model file.")
    version = int.from_bytes(prefix[8:12], "little")
    if version > VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, but this daskforest reads up to version "
            f"{VERSION}. Upgrade daskforest."
        )
    data = memoryview(prefix + file.read())
    body, checksum = data[: -CHECKSUM.size], data[-CHECKSUM.size :]
    if len(body) < PREFIX.size or not version or checksum != CHECKSUM.pack(zlib.crc32(body)):
        raise ModelFileError(f"{name} is damaged or cut short: its checksum fails. Copy it again.")
    return body


def read_container(body: memoryview) -> tuple[int, dict, list[Section]]:
    """The format version, the model's description and its sections."""
    _, version, stored_size, full_size = PREFIX.unpack_from(body)
    at = PREFIX.size + stored_size
    header = json.loads(_decompress(body[PREFIX.size : at], full_size).to_pybytes())
    frames = []
    for section in header["sections"]:
        require(section["size"] > 0, "a section has no size")
        frames.append(body[at : at + section["size"]])
        at += section["size"]
    require(at == len(body), "its sections do not add up to its size")
    layouts = [section["arrays"] for section in header["sections"]]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return version, header["model"], list(pool.map(_unpack, frames, layouts))


def _layout(section: Section) -> dict[str, list]:
    return {name: [a.dtype.newbyteorder("<").str, a.shape] for name, a in section.items()}


def _pack(section: Section) -> bytes:
    """First bytes of all items, then second bytes, and so on: like bytes compress far better."""
    planes = []
    for name, array in section.items():
        dtype = array.dtype.newbyteorder("<")
        require(DTYPE.fullmatch(dtype.str), f"A model file cannot hold {name} of type {dtype}.")
        items = np.ascontiguousarray(array, dtype).reshape(-1)
        planes.append(items.view(np.uint8).reshape(-1, dtype.itemsize).T.ravel())
    return _compress(np.concatenate([np.empty(0, np.uint8), *planes]))


def _unpack(frame: memoryview, layout: dict[str, list]) -> Section:
    sizes = []
    for name, (dtype, shape) in layout.items():
        require(DTYPE.fullmatch(dtype), f"{name} has an unknown type")
        is_shape = len(shape) in (1, 2) and all(type(n) is int and n >= 0 for n in shape)
        require(is_shape, f"{name} has an impossible shape")
        sizes.append(math.prod(shape) * np.dtype(dtype).itemsize)
    data = np.frombuffer(_decompress(frame, sum(sizes)), np.uint8)
    section, at = {}, 0
    for (name, (dtype, shape)), size in zip(layout.items(), sizes, strict=True):
        array = section[name] = np.empty(shape, dtype)
        items = array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize)
        for byte, plane in enumerate(data[at : at + size].reshape(array.itemsize, -1)):
            items[:, byte] = plane
        require(array.dtype != bool or items.max(initial=0) <= 1, f"{name} is not true or false")
        is_text = array.dtype.kind != "U" or items.view("<u4").max(initial=0) <= sys.maxunicode
        require(is_text, f"{name} is not text")
        at += size
    return section


def _compress(data: Any) -> bytes:
    frame = pa.Codec("zstd", 1).compress(data, asbytes=True)
    if (short := len(data) // MOST_EXPANSION + 1 - len(frame)) > 0:
        frame += PADDING.pack(0x184D2A50, short) + bytes(short)
    return frame


def _decompress(frame: memoryview, size: int) -> pa.Buffer:
    require(size <= MOST_EXPANSION * len(frame), "a section claims more data than it can hold")
    return pa.Codec("zstd").decompress(frame, size)
