"""The least plan: what a new regrouping has to say."""

import numpy as np
import pyarrow as pa

from recordfeed.core.arrow import take
from recordfeed.source.protocol import Layout
from recordfeed.source.views.regroup import Ranges, Regrouped, Values


class Pairs(Regrouped):
    """Each record but the last, with the `next` one's id."""

    def over(self, parent):
        return Pairs(parent)

    def schema(self, exact=False):
        return self.parent.schema(exact).append(pa.field("next", pa.int64()))

    def inputs(self, field):
        return [self.parent.schema().field("id") if field.name == "next" else field]

    def decoders(self):
        return {}

    def layout(self):
        whole = self.parent.layout()
        counts = np.diff(np.minimum(whole.bounds, whole.total - 1))
        return Layout(counts, whole.nbytes, whole.seekable)

    def fingerprint(self):
        return f"pairs of {self.parent.fingerprint()}"

    def ranges(self, rows):
        return Ranges(rows, rows + 2, np.full(len(rows), 1 << 20))  # large, for several groups

    def pick(self, schema, rows, records, batch):
        return [Values(take(batch, np.arange(len(batch))), np.searchsorted(records, rows), 2)]

    def build(self, schema, rows, firsts):
        own, later = (firsts[0].onward(np.array([n])).decode().batch for n in (0, 1))
        return [later["id"] if name == "next" else own[name] for name in schema.names]
