"""`[input]`: the topic, how its fields are read, and what names a key and a row."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from olstream import limits
from olstream.job.section import Section, Topic
from olstream.job.spans import Duration
from olstream.job.times import time_format, zone_name

MESSAGE_KEY = "$key"


class InputField(Section):
    """How to read a field that is not a top-level number."""

    path: str | None = None
    """Where it is, such as `line.unit_price` or `readings[0]`. Default: the field's name."""
    levels: Annotated[list[str | bool | int], Field(min_length=2)] | Literal["auto"] | None = None
    """A category's values. The first is the baseline. With `auto`, each key finds its own."""
    most: Annotated[int, Field(ge=2, le=limits.TERMS)] | None = None
    """With `levels = "auto"`, how many levels a key may have. Default: 50."""
    length: Annotated[int, Field(ge=1, le=limits.TERMS)] | None = None
    """An array's length. Its terms are `x[0]`, `x[1]` and so on."""
    unit: Literal["d", "s", "ms", "us", "ns"] | None = None
    """The unit of a time written as an epoch number. Default: `ms`."""
    format: Annotated[str, AfterValidator(time_format)] | None = None
    """How a time is written, in the codes of `strptime`, such as `%Y%m%d` or `%d/%m/%y %H:%M`."""
    timezone: Annotated[str, AfterValidator(zone_name)] | None = None
    """The clock that a time without a zone is on, as text or a count. Default: `model.timezone`."""
    missing: list[str | bool | int | float] | None = None
    """Values that stand for null, such as a column's DEFAULT. `[]` says that none does."""
    scale: Annotated[int, Field(ge=-50, le=50)] | Literal["text"] | None = None
    """The scale of a base64 decimal that comes without its schema, or `text` if it is digits."""

    @model_validator(mode="after")
    def _most_needs_auto(self) -> Self:
        if self.most is not None and self.levels != "auto":
            raise ValueError('most goes with levels = "auto"')
        return self

    @model_validator(mode="after")
    def _unit_or_format(self) -> Self:
        if self.unit and self.format:
            raise ValueError("set unit or format, not both")
        return self

    @property
    def listed(self) -> list[str | bool | int]:
        """The levels that the job file names."""
        return self.levels if isinstance(self.levels, list) else []


_UNDECLARED = InputField()


class Input(Section):
    topic: Topic
    format: Literal["json", "json-schema", "avro", "protobuf", "arrow"] = "json"
    """`json-schema`, `avro` and `protobuf` are framed by Schema Registry."""
    envelope: Literal["none", "connect", "debezium"] = "none"
    key: str | Annotated[list[str], Field(min_length=1)] | None = None
    """A field, or several. Default: the message key."""
    key_format: Literal["text", "json", "registry", "long", "integer"] | None = None
    """How the message key is written. Default: `json` with a JSON envelope, otherwise `text`."""
    time: str | None = None
    """The field that holds the event time. Default: the message timestamp."""
    max_future: Duration = "3600000ms"
    """Where time affects the fit, how far an event may be ahead of its message."""
    where: str | None = None
    """A condition on fields. Rows that fail it are counted, not rejected."""
    id: str | list[str] | None = None
    """What names a row, so that it can change: fields, or `$key` for the message key. With `[]`,
    rows are only added. Default: `$key` on a Debezium topic, otherwise `[]`."""
    deleted: str | None = None
    """A condition on fields. A message that meets it deletes its row."""
    final_after: Duration | None = None
    """Rows older than this, by `time`, can no longer change, and take no memory."""
    rekey: bool | None = None
    """Route rows through a repartition topic. Default: unless the key is the message key's text."""
    partitioner: Literal["auto", "murmur2", "crc32", "fnv1a"] = "auto"
    """Without `rekey`, the hash by which producers chose partitions."""
    fields: dict[str, InputField] = {}
    _keyed_feed: bool = False  # see `Job.by_message_key`

    def field(self, name: str) -> InputField:
        return self.fields.get(name, _UNDECLARED)

    def path(self, name: str) -> str:
        return self.field(name).path or name

    @property
    def lengths(self) -> dict[str, int]:
        return {name: field.length for name, field in self.fields.items() if field.length}

    @property
    def stated_ids(self) -> list[str]:
        return _listed(self.id)

    @property
    def ids(self) -> list[str]:
        """The fields that name a row, or `[MESSAGE_KEY]`. Empty where rows are only added."""
        if self._keyed_feed or (self.id is None and self.envelope == "debezium"):
            return [MESSAGE_KEY]
        return self.stated_ids

    @property
    def id_fields(self) -> list[str]:
        return [name for name in self.ids if name != MESSAGE_KEY]

    @property
    def id_is_key(self) -> bool:
        return MESSAGE_KEY in self.ids

    @property
    def key_fields(self) -> list[str]:
        return _listed(self.key)

    @property
    def message_key_format(self) -> str:
        enveloped = self.format == "json" and self.envelope != "none"
        return self.key_format or ("json" if enveloped else "text")

    @property
    def blocks(self) -> bool:
        """Whether a message of this format holds many rows."""
        return self.format == "arrow"

    @property
    def numbers_rows(self) -> bool:
        """Whether a message that the model reads holds many rows, so that a record needs `row`."""
        return self.blocks or self.rekeyed

    @property
    def rekeyed(self) -> bool:
        if self.rekey is not None:
            return self.rekey
        return self.key is not None or self.message_key_format != "text"


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def require_sound_ids(source: Input) -> None:
    """What `id`, `deleted` and `final_after` need of the rest of the section."""
    for name in ("deleted", "final_after"):
        if getattr(source, name) is not None and not source.ids:
            raise ValueError(f"input.{name} needs input.id, to say which row a message is of")
    if source.final_after and not source.time:
        raise ValueError(
            "input.final_after needs input.time: a row that is sent again has a new timestamp"
        )
    if not source.id_is_key:
        return
    if source.id_fields:
        raise ValueError('input.id is either "$key" or fields')
    if source.blocks:
        raise ValueError('input.id = "$key" names one row, and an Arrow block holds many')
    otherwise = "Or set input.id to the fields that name a row, or to [] to only add rows"
    if source.key is None:
        raise ValueError(
            'with input.id = "$key", as on a Debezium topic by default, each key would have one '
            f"row. Set input.key to a field. {otherwise}"
        )
    if not source.rekeyed:
        raise ValueError(
            'input.id = "$key", as on a Debezium topic by default, needs rekey to follow a row '
            f"from key to key. Remove rekey = false. {otherwise}"
        )
