import gzip
import random
import zlib

import codec_fuzz
import pytest

from recordfeed.storage import codecs
from recordfeed.storage.compression import Member
from recordfeed.storage.stores import stat

deflate_member = codecs.CODECS["gzip"].compress
TEXT = bytes(random.Random(0).choices(b"abcdefgh", k=300))
CODECS = pytest.mark.parametrize(
    ("codec", "pack"), [("gzip", deflate_member), ("zlib", zlib.compress)]
)


def inflate(tmp_path, packed, codec, step=97):
    (tmp_path / "a").write_bytes(packed)
    return codec_fuzz.inflate(stat(tmp_path / "a"), codec, step)


@CODECS
@pytest.mark.parametrize("step", [1, 300, 1 << 16])
def test_members_are_joined_and_located(tmp_path, codec, pack, step):
    one, empty = pack(TEXT), pack(b"")
    members = [Member(0, 0), Member(len(one), 300), Member(len(one + empty), 300)]
    assert inflate(tmp_path, one + empty + one, codec, step) == (TEXT * 2, [], members)
    assert inflate(tmp_path, b"", codec) == (b"", [], [])
    assert inflate(tmp_path, one + bytes(8), codec)[:2] == (TEXT, [])
    assert inflate(tmp_path, one + bytes(8) + one, codec)[:2] == (TEXT * 2, [300])


@CODECS
def test_every_cut_breaks_after_all_that_zlib_can_inflate(tmp_path, codec, pack):
    packed = pack(TEXT)
    for cut in range(1, len(packed)):
        held = zlib.decompressobj(47).decompress(packed[:cut])
        assert inflate(tmp_path, packed[:cut], codec)[:2] == (held, [len(held)])


@CODECS
def test_a_flip_anywhere_in_a_member_spares_its_neighbours(tmp_path, codec, pack):
    for at in range(len(pack(TEXT))):
        hit = bytearray(pack(TEXT))
        hit[at] ^= 0xFF
        data, breaks, _ = inflate(tmp_path, pack(b"first") + hit + pack(TEXT[::-1]), codec)
        assert data.startswith(b"first") and data.endswith(TEXT[::-1])
        assert breaks or data[5:-300] == TEXT


def test_bytes_before_bad_data_are_all_delivered(tmp_path):
    packer = zlib.compressobj(1, wbits=31)
    packed = packer.compress(TEXT * 9000) + packer.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 20
    assert inflate(tmp_path, packed, "gzip", 1 << 22)[:2] == (TEXT * 9000, [300 * 9000])


def test_gzip_with_a_name_and_many_chunks(tmp_path):
    data = random.Random(1).randbytes(900_000)
    with gzip.open(tmp_path / "named.gz", "wb") as file:
        file.write(data)
    packed = (tmp_path / "named.gz").read_bytes()
    assert inflate(tmp_path, packed * 2, "gzip", 70_001)[:2] == (data * 2, [])


@pytest.mark.parametrize("codec", codecs.CODECS.values(), ids=codecs.CODECS)
def test_every_codec_knows_and_reads_what_it_writes(tmp_path, codec):
    packed = codec.compress(TEXT)
    assert codecs.codec_for_head(packed) == codec.name
    assert all(codecs.codec_for_name(f"a{suffix}@2") == codec.name for suffix in codec.suffixes)
    assert codec.peek(packed, 5) in (TEXT[:5], b"") and codec.peek(TEXT, 5) is None
    assert inflate(tmp_path, packed * 2, codec.name)[:2] == (TEXT * 2, [])
