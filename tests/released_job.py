"""One job in two halves, for two versions of recordfeed. It uses only the first release's API.

`stop` writes data and an index into the current folder, reads part of it in every way that has a
state, and notes each state with what came after it. `resume` gives what follows those states.
"""

import json
from itertools import islice
from pathlib import Path

import numpy as np

import recordfeed as rf
from recordfeed.cli.main import main
from recordfeed.compat import petastorm, tensorflow
from recordfeed.compat.petastorm.codecs import NdarrayCodec
from recordfeed.compat.petastorm.etl.writing import write_dataset
from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField
from recordfeed.compat.petastorm.weighted_sampling_reader import WeightedSamplingReader
from recordfeed.integrations.torch import DataLoader

ROWS = [{"id": n, "score": n / 4, "tokens": [n, 1, 2]} for n in range(300)]
FILES = {"plain": "d@3.tfrecord", "gzip": "d@3.tfrecord.gz", "parquet": "d@3.parquet"}


def write():
    for folder, name in FILES.items():
        rf.write(ROWS, f"{folder}/{name}")
    assert main(["index", "plain", "--out", "plain.rfindex"]) == 0
    fields = UnischemaField("id", np.int64, ()), UnischemaField("v", np.int8, (2,), NdarrayCodec())
    rows = ({"id": n, "v": np.int8([n, 1])} for n in range(40))
    write_dataset("store", Unischema("Store", fields), rows, rows_per_row_group=5)


class NamedReader:
    """TensorFlow's reader and its queue, as one iterator with one state."""

    def __init__(self):
        names = sorted(map(str, Path("plain").iterdir()))
        self.parts = tensorflow.TFRecordReader(), tensorflow.FilenameQueue(names, 2, True, seed=1)

    def __iter__(self):
        reader, queue = self.parts
        while reader.num_records_produced() < 2 * len(ROWS):
            yield reader.read(queue)

    def state_dict(self):
        return [part.serialize_state().hex() for part in self.parts]

    def load_state_dict(self, states):
        for part, state in zip(self.parts, states, strict=True):
            part.restore_state(bytes.fromhex(state))


def feed(dataset, shuffle=True, **options):
    return dataset.feed(8, shuffle=shuffle, seed=3, window_bytes=3000, **options)


def store(make=petastorm.make_reader):
    return make(Path("store").resolve().as_uri(), shuffle_rows=True, seed=2, num_epochs=2)


READERS = {
    **{
        f"{folder}, shuffle={shuffle}": lambda f=folder, s=shuffle: feed(rf.open(f), s)
        for folder in FILES
        for shuffle in (False, True)
    },
    "index": lambda: feed(rf.open("plain", index="plain.rfindex"), "global"),
    "rank": lambda: feed(rf.open("plain"), rank=1, world_size=3),
    "mix": lambda: feed(rf.mix([rf.open("plain"), rf.open("gzip")[100:]], [2, 1])),
    "data loader": lambda: DataLoader(feed(rf.open("plain"))),
    "tensorflow reader": NamedReader,
    "petastorm rows": store,
    "petastorm batches": lambda: store(petastorm.make_batch_reader),
    "petastorm mix": lambda: WeightedSamplingReader([store(), store()], [3, 1], seed=4),
}


def plain(items):
    return json.loads(json.dumps(list(items), default=as_json))


def as_json(value):
    return value.hex() if isinstance(value, bytes) else value.tolist()


def stop(name):
    reader = READERS[name]()
    items = iter(reader)
    assert len(list(islice(items, 5))) == 5
    return {"state": plain([reader.state_dict()])[0], "rest": plain(items)}


def resume(name, state):
    reader = READERS[name]()
    reader.load_state_dict(state)
    return plain(reader)


if __name__ == "__main__":
    write()
    notes = {"package": rf.__file__, **{name: stop(name) for name in READERS}}
    Path("notes.json").write_text(json.dumps(notes))
