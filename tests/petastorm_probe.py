"""One Petastorm program, to run on both recordfeed and the original and compare the results.

    python petastorm_probe.py PACKAGE PLAIN_PARQUET OUT.json STORE...

It needs only NumPy and TensorFlow besides the package, since the original has its own environment.
"""

import hashlib
import importlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np

# TensorFlow cannot hold a null, and the original refuses the other three types.
NOT_FOR_TENSORFLOW = "null_(int64|str|nd)|nd_(uint64|float16|complex64)"


def summary(value):
    """A value's type and content, in a form that does not depend on NumPy's version."""
    if isinstance(value, np.ndarray | np.generic):
        content = hashlib.md5(repr(value.tolist()).encode()).hexdigest()
        return [isinstance(value, np.ndarray), value.dtype.str, list(value.shape), content]
    if isinstance(value, dict):
        return {str(key): summary(item) for key, item in value.items()}
    return summary(value._asdict()) if isinstance(value, tuple) else repr(value)


class Probe:
    def __init__(self, package, store, plain):
        self._package, self._store, self._plain = package, f"file://{store}", f"file://{plain}"

    def _module(self, name=""):
        return importlib.import_module(f"{self._package}.{name}".rstrip("."))

    def _reader(self, batched=False, **options):
        make = self._module().make_batch_reader if batched else self._module().make_reader
        url = self._plain if batched else self._store
        return make(url, reader_pool_type="dummy", shuffle_row_groups=False, **options)

    def _all(self, **options):
        with self._reader(**options) as reader:
            return list(reader)

    def _ids(self, *fields, **options):
        return [int(row.id) for row in self._all(schema_fields=["id", *fields], **options)]

    def schema(self):
        schema = self._module("etl.dataset_metadata").get_schema_from_dataset_url(self._store)
        return [
            [
                *(field.name, field.numpy_dtype.__name__.rstrip("_"), list(field.shape)),
                *(type(field.codec).__name__, field.nullable, getattr(schema, name) == field),
                [getattr(field.codec, "image_codec", None), column.dataType.simpleString()],
            ]
            for (name, field), column in zip(
                schema.fields.items(), schema.as_spark_schema(), strict=True
            )
        ]

    def rows(self):
        rows = self._all()
        return {"fields": list(rows[0]._fields), "rows": [summary(row) for row in rows]}

    def predicates(self):
        p = self._module("predicates")
        even, few = p.in_lambda(["id"], lambda i: i % 2 == 0), p.in_set({1, 2, 30, 99}, "id")
        cases = {
            "set": few,
            "partition": p.in_set({"p_1"}, "part"),
            "intersection": p.in_intersection([b"aaa"], "nd_bytes"),
            "state": p.in_lambda(["id", "s_int8"], lambda a, b, limit: a + b > limit, 40),
            "negate": p.in_negate(few),
            "all": p.in_reduce([even, few], all),
            "any": p.in_reduce([even, few], any),
        }
        split = ["id", "s_str", "s_bytes", "s_float32", "s_decimal", "s_date", "s_timestamp"]
        for name in split:
            cases[name] = p.in_pseudorandom_split([0.3, 0.4, 0.3], 1, name)
        return {k: self._ids(*case.get_fields(), predicate=case) for k, case in cases.items()}

    def shards(self):
        p = self._module("predicates")
        cases = {
            "plain": {},
            "filters": {"filters": [("part", "in", {"p_0", "p_2"})]},
            "predicate": {"predicate": p.in_set({"p_1", "p_2"}, "part")},
            "seed": {"seed": 5},
            "slices": {"shuffle_row_drop_partitions": 3},
        }
        return {
            name: [sorted(self._ids("part", cur_shard=k, shard_count=4, **case)) for k in range(4)]
            for name, case in cases.items()
        }

    def selectors(self):
        s = self._module("selectors")
        by_id = s.SingleIndexSelector("by_id", [3, 58])
        by_str = s.SingleIndexSelector("by_str", ["r\u00e9cord 3", "r\u00e9cord 10"])
        cases = [
            *(by_id, s.SingleIndexSelector("has_nd", ["any"])),
            *(s.IntersectIndexSelector([by_id, by_str]), s.UnionIndexSelector([by_id, by_str])),
        ]
        return [self._ids(rowgroup_selector=case) for case in cases]

    def transform(self):
        def halve(row):
            return {**row, "id": row["id"] / 2, "twice": np.tile(row["nd_int8"], 2)}

        edits = [("id", np.float64, (), False), ("twice", np.int8, (2, 6), False)]
        spec = self._module().TransformSpec(halve, edits, removed_fields=["nd_int8"])
        rows = self._all(schema_fields=["id", "nd_int8", "s_str"], transform_spec=spec)
        return [[row._fields, summary(row)] for row in rows]

    def _ngram(self, threshold=3, overlap=True):
        fields = {-1: ["id", "png_gray8"], 1: ["id", "nd_ragged"]}
        return self._module("ngram").NGram(fields, threshold, "id", overlap)

    def ngrams(self):
        gaps = self._module("predicates").in_lambda(["id"], lambda i: i % 15 != 9)
        cases = [
            {"schema_fields": self._ngram()},
            {"schema_fields": self._ngram(overlap=False)},
            {"schema_fields": self._ngram(), "predicate": gaps},
            {"schema_fields": self._ngram(6), "predicate": gaps},
            {"schema_fields": self._ngram(), "shuffle_row_drop_partitions": 2},
        ]
        return [[summary(window) for window in self._all(**case)] for case in cases]

    def batches(self):
        def double(frame):
            return frame.assign(x=frame["x"] * 2, pair=frame["pair"].map(lambda pair: pair[::-1]))

        spec = self._module().TransformSpec(double)
        plain, changed = self._all(batched=True), self._all(batched=True, transform_spec=spec)
        return [[batch._fields, summary(batch)] for batch in plain + changed]

    def _dataset(self, **options):
        import tensorflow as tf

        def spec(tensor):
            return f"{tensor.dtype.name} {tensor.shape}"

        with self._reader(**options) as reader:
            dataset = self._module("tf_utils").make_petastorm_dataset(reader)
            items = [summary(item) for item in dataset.as_numpy_iterator()]
        return [summary(tf.nest.map_structure(spec, dataset.element_spec)), items]

    def tensorflow_rows(self):
        return self._dataset(schema_fields=[f"(?!{NOT_FOR_TENSORFLOW}).*"])

    def tensorflow_ngrams(self):
        return self._dataset(schema_fields=self._ngram())

    def tensorflow_batches(self):
        return self._dataset(batched=True)

    def run(self, name):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return json.loads(json.dumps(getattr(self, name)()))


CASES = [name for name in vars(Probe) if not name.startswith("_") and name != "run"]

if __name__ == "__main__":
    package, plain, out, *stores = sys.argv[1:]
    results = {s: {name: Probe(package, s, plain).run(name) for name in CASES} for s in stores}
    Path(out).write_text(json.dumps(results))
