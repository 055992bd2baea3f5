"""Many keys' fits in contiguous arrays. This is the only caller of the kernels."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from olstream import limits
from olstream.arrays import Floats, Ints, Mask
from olstream.errors import OlstreamError
from olstream.model import absorb, aliases, cells, clock, id_index, kernel, layout, moments, pool
from olstream.model.blocks import input_shapes, lay_out
from olstream.model.cells import CellTable
from olstream.model.diagnostics import checks_width
from olstream.model.index import ID_WORDS
from olstream.model.jit import entry
from olstream.model.kept import KeptRows, grow
from olstream.model.results import Results
from olstream.model.settings import Settings
from olstream.model.widen import widen_checks, widen_fit

_NONE = np.zeros((0, 0))
_NO_LOG = np.zeros(0)


class WindowFull(OlstreamError):
    """A time window would keep more rows than the limit."""

    def __init__(self, slot: int) -> None:
        super().__init__(f"a key's time window would hold more than {limits.WINDOW_ROWS:,} rows")
        self.slot = slot


class Fits:
    """A fit per slot. Use it from one thread at a time.

    Shapes and slots are checked here. Values are the caller's to check: finite, at most
    `limits.MAGNITUDE`, with no negative weight, and with a time wherever an option needs one.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.blocks, self._places, self.width = lay_out(settings)
        ids_at, self.width = self.width, self.width + id_index.block_width(settings)
        self._inputs = input_shapes(settings)
        row_width = settings.terms + pool.ROW_EXTRA + len(settings.rough) + settings.tagged
        row_width += ID_WORDS * settings.ids
        self.row_width = row_width * settings.keeps_rows
        self.kept = KeptRows(settings.terms, self.row_width)
        self._options = layout.pack(settings, self._places)
        self._scratch = np.zeros(layout.scratch_width(settings) + moments.scratch_width(settings))
        self._columns = Results.width(settings)
        self.ids = id_index.IdIndex(settings, self.kept, ids_at) if settings.ids else None
        self._pool = self.kept.pool if self.row_width and not self.ids else None
        self._blocks: tuple[Any, ...] = tuple(self.blocks.values())
        optional = {"pool": self._pool, **self.blocks}
        self._update_rows = entry(kernel.update_rows, _case(optional | self._inputs))
        self._report_slots = entry(kernel.report_slots, _case(self.blocks))
        self._slots = 0
        self.cell_width = (cells.CELL_HEAD + moments.cell_width(settings)) * settings.tagged
        self.cell_width += absorb.level_width(settings)
        self._narrower: dict[int, Fits] = {}
        self._state = np.zeros((0, self.width))  # it grows in place, so no view may outlive a call
        self._no_inputs = (None,) * len(self._inputs)

    @property
    def nbytes(self) -> int:
        """Memory in use."""
        per_slot = self.width + pool.ENDS * self.settings.keeps_rows
        return 8 * self._slots * per_slot + self.kept.nbytes + (self.ids.nbytes if self.ids else 0)

    def reserve(self, slots: int) -> None:
        """Make slots 0 to `slots` − 1 exist."""
        self._slots = max(self._slots, slots)
        grow(self._state, slots)
        if self.row_width:
            self.kept.reserve(slots)
        if self.ids:
            self.ids.reserve(slots)

    def narrowed(self, terms: int) -> "Fits":
        """The same arrays, to `update` or report the keys that are laid out for fewer terms."""
        if terms not in self._narrower:
            narrower = self._narrower[terms] = copy(self)
            narrower.settings = settings = replace(self.settings, terms=terms)
            narrower._options = layout.pack(settings, self._places)
            narrower._columns = Results.width(settings)
        self._narrower[terms]._slots = self._slots
        return self._narrower[terms]

    def widen(self, slots: Ints, p: int, q: int) -> None:
        """Lay these distinct keys of p terms out for q."""
        state, slots, peaks = self._state, self._existing(slots), self.settings.removes
        copy_at = self._places.fed_at and self._places.clock_at  # as `lay_out` says
        for start in [0, copy_at + clock.WORDS] if copy_at else [0]:
            old = state[slots, start : start + layout.fit_span(p, peaks)]
            new = widen_fit(old, p, q, self.settings.ridge, peaks)
            state[slots, start : start + new.shape[1]] = new
            if (checks := self.blocks["checks"]) is not None:
                at = start + checks
                new = widen_checks(state[slots, at : at + checks_width(p)], p, q)
                state[slots, at : at + new.shape[1]] = new

    def update(
        self,
        slots: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        weight: ArrayLike,
        time: ArrayLike,
        *,
        blur: ArrayLike | None = None,
        every: bool = True,
        table: CellTable | None = None,
        **inputs: ArrayLike,
    ) -> Results | None:
        """Take in rows, in order, and with `every` give the fit after each.

        `blur` has a column for each of `settings.rough`, and `inputs` are those of blocks.py that
        the settings call for. With `tag`, `table` must have a cell for each row. After
        `WindowFull`, discard this object.
        """
        slots = self._existing(slots)
        count, roughs = len(slots), len(self.settings.rough)
        out = np.empty((count, self._columns)) if every else _NONE
        log = self._alias_log(len(out))
        self.update_unchecked(
            slots,
            _array(x, np.float64, count, self.settings.terms),
            _array(y, np.float64, count),
            _array(weight, np.float64, count),
            _array(time, np.int64, count),
            _array(np.zeros((count, roughs)) if blur is None else blur, np.float64, count, roughs),
            out,
            tuple(
                None if shape is None else _array(inputs[name], np.float64, count, *shape)
                for name, shape in self._inputs.items()
            ),
            table,
            log,
        )
        return Results(self.settings, out, aliases.entries(log)) if every else None

    def update_unchecked(
        self,
        slots: Ints,
        x: Floats,
        y: Floats,
        weight: Floats,
        time: Ints,
        blur: Floats = _NONE,
        out: Floats = _NONE,
        inputs: tuple[Floats | None, ...] = (),
        table: CellTable | None = None,
        log: Floats = _NO_LOG,
    ) -> None:
        """`update`, for a caller that owns the arrays and vouches for their shapes."""
        done = 0
        while True:
            done = self._update_rows(
                self._options, self._state, self._scratch, slots, x, y, weight, time, blur, out,
                log, done, table, self._pool, self.ids.ledger if self.ids else None, *self._blocks,
                *(inputs or self._no_inputs),
            )  # fmt: skip
            if done == len(slots):
                return
            if done < 0:
                raise WindowFull(int(slots[~done]))
            self.kept.make_room(64)
            if self.ids:
                self.ids.make_room()
                self.ids.spare_sums(int(slots[done]))

    def latest(self, slots: ArrayLike) -> Results:
        """The same bits as `update` gave for each slot's last row."""
        slots = self._existing(slots)
        out = np.empty((len(slots), self._columns))
        log, blocks = self._alias_log(len(slots)), self._blocks
        self._report_slots(self._options, self._state, self._scratch, slots, out, log, *blocks)
        return Results(self.settings, out, aliases.entries(log))

    def _alias_log(self, fits: int) -> Floats:
        """Room for the worst case, which is mostly never touched."""
        if not self.settings.aliases:
            return _NO_LOG
        log = np.empty(1 + fits * aliases.most_words(self.settings.terms))
        log[0] = 0
        return log

    def predict(self, slot: int, x: Floats) -> Floats:
        """x'β for each row, or NaN where it depends on a term that the fit cannot identify."""
        words, out = self.dump([slot]), np.empty(len(x))
        x = _array(x, np.float64, len(x), self.settings.terms)
        entry(kernel.predict_rows)(self._options, words, self._scratch, x, out)
        return out

    def clear(self, slots: ArrayLike) -> None:
        """Make these slots unused again."""
        self.load(slots, np.zeros((np.size(slots), self.width)))

    def unused(self, slots: Ints) -> Mask:
        return self._state[slots, layout.WEIGHT] == 0  # type: ignore[no-any-return]

    def dump(self, slots: ArrayLike) -> Floats:
        """A copy of each slot's words. layout.py describes them."""
        return self._state[self._existing(slots)]

    def kept_rows(self, slots: ArrayLike) -> tuple[Floats, Ints]:
        """Each slot's kept rows in order of arrival, one run after another, and the runs' sizes."""
        slots, runs = self._existing(slots), [np.empty((0, self.row_width))]
        if not self.row_width:
            return runs[0], np.zeros_like(slots)
        for slot in np.split(slots, len(slots)):
            runs += [rows for _, rows, _ in self.kept.read(self.kept.chunks(slot), 1024)]
        return np.concatenate(runs), self.kept.counts(slots)

    def load(
        self,
        slots: ArrayLike,
        state: ArrayLike,
        rows: Floats | None = None,
        counts: Ints | None = None,
    ) -> None:
        """The inverse of `dump` and `kept_rows`. Rows that are left out must be attached later."""
        slots = self._existing(slots)
        self._state[slots] = _array(state, np.float64, len(slots), self.width)
        if self.ids:
            self.ids.note(slots, present=False)
        if self.row_width:
            self.kept.clear(slots)
            if rows is not None:
                chains = self.kept.stage(rows, _array(counts, np.int64, len(slots)))
                self.attach(slots, slots, chains)

    def attach(self, slots: Ints, owners: Ints, chains: Ints) -> None:
        """Give loaded slots their rows: chains from `kept.stage`, in order, and their owners."""
        kept, slots, owners = self.kept, self._existing(slots), self._existing(owners)
        entry(pool.attach)(kept.pool, kept.terms, self._state, owners, chains)
        if self.ids:
            self.ids.note(slots, present=True)
        if not entry(kernel.file_rows)(self._options, self._state, kept.pool, slots):
            raise ValueError("rows of a window are missing")

    def count_rows_as_saved(self, slots: Ints) -> None:
        """These are all the slots that have changed since the last call."""
        self.kept.count_as_saved(slots, self._state[slots, layout.END].astype(np.int64))

    def _existing(self, slots: ArrayLike) -> Ints:
        checked: Ints = _array(slots, np.int64, np.size(slots))
        if len(checked) and checked.view(np.uint64).max() >= self._slots:
            raise IndexError(f"only {self._slots} slots are reserved")
        return checked


def _case(optional: Mapping[str, object]) -> str:
    return "_".join(name for name, value in optional.items() if value is not None)


def _array(values: ArrayLike | None, dtype: type, *shape: int) -> NDArray[Any]:
    """The one kind of array that the kernels are compiled for. Any other would compile again."""
    array: NDArray[Any] = np.asarray(values, dtype, order="C")
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    return array if array.flags.carray else array.copy()


def precompile() -> None:
    """Compile the commonest kernels into Numba's cache. Any other is compiled on first use."""
    for window_rows, diagnostics in product((0, 1), (False, True)):
        fits = Fits(Settings(1, True, window_rows=window_rows, diagnostics=diagnostics))
        fits.reserve(1)
        fits.update([0], [[1.0]], [1.0], [1.0], [0])
        fits.latest([0])
        fits.predict(0, np.ones((1, 1)))
        fits.load([0], fits.dump([0]), *fits.kept_rows([0]))
