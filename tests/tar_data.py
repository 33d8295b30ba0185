"""WebDataset shards, written by Python's tarfile."""

import io
import tarfile


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def members_of(samples):
    """Each has a time with a fraction, and so a PAX header, as the webdataset package gives it."""
    return [
        member(f"{sample['__key__']}.{field}", content, mtime=0.5)
        for sample in samples
        for field, content in sample.items()
        if field != "__key__" and content is not None
    ]


def archive(members, **options):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", **options) as tar:
        for info, content in members:
            tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def samples(count, first=0):
    return [
        {"__key__": f"{n:05d}", "cls": b"%d" % n, "txt": b"word " * (1 + n % 90)}
        for n in range(first, first + count)
    ]


def shard(rows):
    return archive(members_of(rows))


def put(path, data):
    path.write_bytes(data)
    return path
