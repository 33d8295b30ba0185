"""Compressed files as other programs lay them out: cut anywhere, and made by other libraries."""

import bz2
import lzma

import pyarrow as pa
import zstandard


def tensorflow_block(data):
    packed = pa.compress(data, "snappy", asbytes=True)
    return len(packed).to_bytes(4) + packed


def hadoop_block(codec, data, piece=200_000):
    pieces = (pa.compress(part, codec, asbytes=True) for part in cut(data, piece))
    return len(data).to_bytes(4) + b"".join(len(each).to_bytes(4) + each for each in pieces)


def streamed_zstd(data, **parameters):
    """As Hadoop and Beam write it, with no stated size and no checksum."""
    chosen = zstandard.ZstdCompressionParameters.from_level(3, **parameters)
    engine = zstandard.ZstdCompressor(compression_params=chosen).compressobj()
    return engine.compress(data) + engine.flush()


# Each makes one member.
MEMBERS = {
    "snappy": tensorflow_block,
    "hadoop-snappy": lambda data: hadoop_block("snappy", data),
    "hadoop-lz4": lambda data: hadoop_block("lz4_raw", data),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def members(codec, data, size):
    return list(map(MEMBERS[codec], cut(data, size)))
