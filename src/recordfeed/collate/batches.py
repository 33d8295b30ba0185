"""Batches of arrays from Arrow: many steps are converted at once, and handed out as slices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.collate.columns import NO_FILL, Rule, convert, null_error
from recordfeed.collate.cuts import Dense, Slices, cut
from recordfeed.collate.fields import Lifted
from recordfeed.collate.lazy_bytes import Postponed, makers
from recordfeed.collate.options import CollateOptions
from recordfeed.collate.padding import as_lists, decoded_rows, pad_column
from recordfeed.collate.rows import check_added, needed_values, nest
from recordfeed.collate.specs import describe
from recordfeed.collate.stand_ins import replace_rows
from recordfeed.collate.to_torch import all_to_torch
from recordfeed.core.arrow import is_list, nulls_of, plain, to_numpy
from recordfeed.core.damage import Place
from recordfeed.core.structs import field_names
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.run import Failure, Site, check_decodable

VALID = "_valid"
# The column in which a feed gives each row its random key. It is not handed out.
KEYS = "\0keys"


class Collator:
    """Turns Arrow rows into batches. It checks all it can when made; threads may share it.

    `schema` has the `columns` that are handed out and those that their decoders need.
    """

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[str],
        decoders: Mapping[str, Decoder],
        options: CollateOptions,
        nested: bool = False,
    ) -> None:
        decoded = {} if options.output == "arrow" else decoders
        lifted = Lifted(schema, columns, decoded, options.named)
        self._lifted = lifted
        self._schema = lifted.schema if lifted else schema
        self._output = options.output
        self._nested = nested
        self._rules = lifted.inherited(options.rules(lifted.columns, lifted.decoders))
        self._dense = {
            name: Dense.of(self._schema.field(name).type)
            for name, rule in self._rules.items()
            if rule.is_plain
        }
        if options.output != "arrow":
            self._check()

    @property
    def decodes(self) -> bool:
        """Whether decoders run, so that a step may take far more time and memory than it stores."""
        return any(rule.decoder for rule in self._rules.values())

    @property
    def is_random(self) -> bool:
        """Whether some decoder needs `KEYS`."""
        decoders = [rule.decoder for rule in self._rules.values() if rule.decoder]
        return any(each._is_random for d in decoders for each in (d, *d._added().values()))

    def refuse_nulls(self, find: Callable[[list[str]], str | None]) -> None:
        """Raise if `find` names one of the columns that have no way to show a null."""
        rules = {} if self._output == "arrow" else self._rules
        rules = {name: rule for name, rule in rules.items() if not rule.pad}  # a null row is empty
        strict = [n for n, r in rules.items() if not r.allows_nulls(self._schema.field(n).type)]
        # A decoder is given a struct as it is, with any null fields.
        strict = [
            n
            for n in strict
            if not (rules[n].decoder and pa.types.is_struct(self._schema.field(n).type))
        ]
        # The source cannot tell a null in a lifted field from one in the rest of its column.
        apart = {*self._lifted.paths, *(path[0] for path in self._lifted.paths.values())}
        if (name := find([name for name in strict if name not in apart])) is not None:
            where, kind = f"Some records have no value for {name!r}", self._schema.field(name).type
            if pa.types.is_struct(kind):  # what finds a null does not say at which level
                fields = (repr(f.name) for f in kind if not rules[name].allows_nulls(f.type))
                where += f", or for its field {' or '.join(fields)}"
            elif pa.types.is_fixed_size_list(kind):
                where += ", or a null among its values"
            raise null_error(where, name)

    def split(
        self,
        batch: pa.RecordBatch,
        bounds: Sequence[int],
        locate: Callable[[int], Place],
        postpone: bool = False,
        failures: list[Failure] | None = None,
    ) -> list[Any]:
        """A batch for the rows between each two `bounds`; a `_valid` column passes through.

        The results are writable views of `batch`, so nothing else may hold the memory of those
        rows. A batch decoded from `Block.take` qualifies. With `postpone`, some may be `Postponed`.

        A value that does not decode is added to `failures`, if that is given. Its row is then
        false in `_valid` and a copy of another, unless its step has no other and so is useless.
        """
        slices = Slices.between(map(int, bounds))
        has_valid = VALID not in self._rules and batch.schema.get_field_index(VALID) >= 0
        extra = [VALID] if has_valid else []
        if self._output == "arrow":
            batch = batch.select([*self._rules, *extra])
            return [batch[rows] for rows in slices]
        if self._lifted:
            batch, postpone = self._lifted.lift(batch), False
        outputs: dict[str, list[Any]] = {}
        arrays, postponed = dict(zip(batch.column_names, batch.columns, strict=True)), []
        for name, rule in self._rules.items():
            dense, array = self._dense.get(name), arrays[name]
            may_wait = postpone and rule.is_plain and not (self._nested or rule.ragged_bytes)
            if dense and (values := dense.view(array)) is not None:
                outputs[name] = cut(values, slices)
            elif may_wait and (later := makers(array, slices)):
                outputs[name] = later
                postponed.append(name)
            else:
                outputs.update(self._column(batch, name, slices, locate, failures))
        for name in extra:
            outputs[name] = cut(to_numpy(batch.column(name)), slices)
        if failures:
            replace_rows(outputs, slices, [failure.row for failure in failures], outputs[VALID])
        if self._output == "torch":
            outputs = {name: all_to_torch(steps) for name, steps in outputs.items()}
        steps = zip(*outputs.values(), strict=True) if outputs else [()] * len(slices)
        names = list(outputs)
        batches = [dict(zip(names, step, strict=False)) for step in steps]
        if self._lifted:
            batches = list(map(self._lifted.into_batch, batches))
        if postponed:
            return [Postponed(each, postponed) for each in batches]
        return [nest(flat) for flat in batches] if self._nested else batches

    def specs(self) -> dict[str, Any]:
        """A batch with a `Spec` in place of each array, inside a `Ragged` too. `_valid` apart."""
        specs = {}
        for name, rule in self._rules.items():
            stacks = rule.decoder and (rule.decoder.stack or self._pads_arrays(name))
            for key, (empty,) in self._probe(name).items():
                specs[key] = describe(empty, rule.decoder if stacks and key == name else None)
        specs = self._lifted.into_batch(specs)
        return nest(specs) if self._nested else specs

    def _column(
        self,
        batch: pa.RecordBatch,
        name: str,
        slices: Slices,
        locate: Callable[[int], Place],
        failures: list[Failure] | None = None,
    ) -> dict[str, list[Any]]:
        """Each output of one column, step by step."""
        array, rule = batch.column(name), self._rules[name]
        site = Site(name, locate, needed_values(batch, rule.decoder))
        if rule.decoder is None:
            return self._outputs(array, name, rule, site, slices)
        site.failures, site.nones = failures, []
        if KEYS in batch.schema.names:
            site.keys = to_numpy(batch.column(KEYS))
        outputs = self._outputs(array, name, rule, site, slices)
        pad = replace(rule.pad, value=0) if rule.pad and is_list(array.type) else None
        for added, decoder in rule.decoder._added().items():
            own = Rule(decoder, 0, pad=pad)
            outputs[added] = self._outputs(array, added, own, site, slices)[added]
        return outputs

    def _outputs(
        self, array: pa.Array, name: str, rule: Rule, site: Site, slices: Slices
    ) -> dict[str, list[Any]]:
        pads_arrays = bool(rule.pad) and self._pads_arrays(site.name)
        if rule.pad and not (pads_arrays or rule.makes_ragged(plain(array).type)):
            array = as_lists(array)
        if rule.decoder is None:
            steps = cut(convert(array, rule, site), slices)
        elif pads_arrays:
            sites = ((rows, replace(site, first=rows.start)) for rows in slices)
            steps = [decoded_rows(array[rows], rule.decoder, here) for rows, here in sites]
        else:  # a step at a time, so that what stacks does not depend on how much was read at once
            steps = [convert(array[rows], rule, replace(site, first=rows.start)) for rows in slices]
        outputs = {name: steps}
        if rule.pad is not None and steps:
            padded = [
                pad_column(name, step, array.type, rule.pad, replace(site, first=rows.start))
                for step, rows in zip(steps, slices, strict=True)
            ]
            outputs = {key: [step[key] for step in padded] for key in padded[0]}
        if rule.masked:
            nulls = nulls_of(plain(array))
            present = np.ones(len(array), bool) if nulls is None else ~nulls
            if site.nones:
                present[site.nones] = False
            outputs[f"{name}_mask"] = cut(present, slices)
        return outputs

    def _pads_arrays(self, name: str) -> bool:
        """Whether what is padded is the first axis of a decoder's arrays, and not a list."""
        rule = self._rules[name]
        return bool(rule.pad and rule.decoder) and not is_list(self._schema.field(name).type)

    def _probe(self, name: str) -> dict[str, list[Any]]:
        """The outputs of a column with no rows: they show its form, and any wrong option."""
        decoder = self._rules[name].decoder
        names = list(dict.fromkeys([name, *(decoder.needs if decoder else ())]))
        arrays = [pa.nulls(0, self._schema.field(each).type) for each in names]
        return self._column(
            pa.record_batch(arrays, names), name, Slices.between([0, 0]), lambda _: Place("")
        )

    def _check(self) -> None:
        check_added(list(self._rules), {n: r.decoder for n, r in self._rules.items() if r.decoder})
        for name, rule in self._rules.items():
            kind = self._schema.field(name).type
            if rule.decoder:
                check_decodable(name, kind, rule.decoder)
            if rule.fill is NO_FILL and not rule.masked and rule.pad is None:
                continue
            try:
                added = self._probe(name).keys() - {name}
            except ValueError as error:
                raise ValueError(f"{name!r} cannot be filled or padded so: {error}.") from None
            beside = field_names(self._schema) if name in self._lifted.paths else ()
            for taken in added & {*self._rules, *beside}:
                raise ValueError(
                    f"Padding or masking {name!r} adds {taken!r}, which is already a column. "
                    "Leave that one out with select()."
                )
