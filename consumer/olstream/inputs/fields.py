"""The columns that a job reads, and where each one is."""

import re
from collections.abc import Iterable

from olstream.formula import Column
from olstream.formula.clock import zone_named
from olstream.inputs.values import Path, Reading
from olstream.job import InputField, Job

Readings = dict[Column, Reading]

_STEP = r"([^.\[\]]+)|\[([0-9]{1,9})\]|\[\"([^\"]*)\"\]|\['([^']*)'\]"


class Fields:
    def __init__(self, job: Job) -> None:
        source, model = job.input, job.model
        self.job = job
        self.key = [Column(name, "text") for name in source.key_fields]
        self.time = Column(source.time, "time") if source.time else None
        self.weight = Column(model.weight) if model.weight else None
        self.where, self.deleted = job.condition("where"), job.condition("deleted")
        self.id = [Column(name, "text") for name in source.id_fields]
        self.filter_columns = list(self.where.columns) if self.where else []
        self.filter_columns += self.deleted.columns if self.deleted else ()
        self.absorbed = Column(model.absorb, "text") if model.absorb else None
        self.tagged = Column(model.cluster, "text") if model.cluster else self.absorbed
        self.fit_columns = [*job.formula.columns, *self.id]
        self.fit_columns += filter(None, [self.tagged, self.weight, self.time])
        self.carried = [Column(name, "text") for name in job.output.carry]
        self.optional = set(self.carried) - {*self.fit_columns, *self.key, *self.filter_columns}
        self.fit_columns += self.carried
        self.columns = list(dict.fromkeys(self.fit_columns + self.key + self.filter_columns))

    def declared(self, name: str) -> InputField:
        return self.job.input.field(name)

    def path(self, name: str) -> Path:
        text = self.job.input.path(name)
        if re.sub(_STEP, "", text).strip("."):
            return (text,)
        steps = re.findall(_STEP, text)
        return tuple(int(at) if at else "".join([bare, *quoted]) for bare, at, *quoted in steps)

    def readings(self, columns: Iterable[Column], *, by_name: bool = False) -> Readings:
        """`by_name` also finds a field under its own name, as in a file or a data frame."""
        return {column: self._reading(column, by_name) for column in columns}

    def _reading(self, column: Column, by_name: bool) -> Reading:
        field, path = self.declared(column.name), self.path(column.name)
        spelled = self.job.input.path(column.name)
        paths: list[Path] = [path] if path and isinstance(path[0], str) else []
        paths += [(spelled,), (column.name,)] if by_name else [(spelled,)]  # a name may hold dots
        if column.element is not None:
            paths = [(*path, column.element) for path in paths] + [(str(column),)]
        return Reading(
            tuple(dict.fromkeys(paths)),
            zone_named(field.timezone or self.job.model.timezone),
            unit=field.unit,
            format=field.format,
            local=field.timezone is not None,
            missing=None if field.missing is None else tuple(field.missing),
            scale=field.scale if isinstance(field.scale, int) else None,
        )
