"""The job as a whole, and its smaller sections. input.py and model.py have the other two."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    model_validator,
)

from olstream import limits
from olstream.formula import Auto, Expression, Formula, parse_condition, parse_formula
from olstream.job import fingerprints
from olstream.job.inference import check_inference
from olstream.job.input import Input, require_sound_ids
from olstream.job.model import Model
from olstream.job.pairs import refuse_pairs
from olstream.job.section import Section, Topic
from olstream.job.spans import Duration, milliseconds
from olstream.job.topics import TopicTables, join_dotted_keys

# The guarantee, or the worker's own bookkeeping, depends on each of these.
RESERVED_KAFKA_SETTINGS = frozenset(
    {
        "acks",
        "allow.auto.create.topics",
        "auto.commit.enable",
        "auto.offset.reset",
        "delivery.report.only.error",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "group.instance.id",
        "group.protocol",
        "isolation.level",
        "partition.assignment.strategy",
        "partitioner",
        "request.required.acks",
        "transactional.id",
    }
)


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9._-]*$", max_length=200)]
Setting = SecretStr | bool | int | float
ClientSettings = Annotated[dict[str, Setting], BeforeValidator(join_dotted_keys)]


class Output(Section):
    topic: Topic | None = None
    """Default: `NAME.coefficients`."""
    rejects_topic: Topic | None = None
    """Default: `NAME.rejects`."""
    format: Literal["json", "avro"] = "json"
    emit: Literal["every", "latest"] = "every"
    """`every`: a record per observation. `latest`: a record per changed key per commit."""
    min_rows: Annotated[int, Field(ge=0)] = 0
    """Hold back a key's records until it has had this many rows."""
    covariance: bool = False
    """Add the coefficients' covariance, which prediction intervals need."""
    table: bool = False
    """Also write `NAME.terms`: a flat row for each key and term, for a JDBC sink."""
    carry: Annotated[list[str], Field(max_length=32)] = []
    """Fields to copy, as text, from the observation into the record's `carried`."""


class State(Section):
    directory: Path = Path("state")
    """Where checkpoints go. A relative path starts at the working directory."""
    checkpoint_interval: Duration = "60000ms"
    forget_after: Duration | None = None
    """Drop a key, and tombstone its coefficients, when it is idle this long in event time."""
    max_memory_mb: Annotated[int, Field(ge=1)] | None = None
    """Stop rather than grow past this. Default: 80% of the container's or machine's memory."""


class Metrics(Section):
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """Serve /metrics, /livez and /readyz here. Default: off."""
    host: str = "127.0.0.1"


class Job(Section):
    """An olstream job."""

    name: Name
    """The consumer group, and the prefix of default topic names."""
    kafka: ClientSettings = {}
    """librdkafka settings. `${VAR}` reads the environment, here and in every other string."""
    registry: ClientSettings = {}
    """Schema Registry client settings, such as `url`."""
    input: Input
    model: Model
    output: Output = Output()
    state: State = State()
    metrics: Metrics = Metrics()
    topics: TopicTables = {}
    """Settings to create the job's topics with, such as `replication.factor`. `""` drops one."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for setting in self.kafka:
            if setting.removeprefix("topic.") in RESERVED_KAFKA_SETTINGS:
                raise ValueError(f"[kafka] cannot set {setting!r}: exactly-once depends on it")
        if len(set(self.topic_names)) < len(self.topic_names):
            raise ValueError(f"a job's topics must all differ: {', '.join(self.topic_names)}")
        self.condition("where")
        self.condition("deleted")
        require_sound_ids(self.input)
        refuse_pairs(self)
        check_inference(self)
        if len(self.formula.terms) > limits.COVARIANCE_TERMS and self.output.covariance:
            raise ValueError(f"output.covariance allows at most {limits.COVARIANCE_TERMS} terms")
        return self

    def by_message_key(self) -> "Job":
        """This job as it runs on a topic that proves to be a change feed. Its spec is the same."""
        source = self.input.model_copy()
        source._keyed_feed = True
        sections = {name: getattr(self, name) for name in self.model_fields_set}
        return Job.model_validate(sections | {"input": source})

    def condition(self, setting: Literal["where", "deleted"]) -> Expression | None:
        text, zone = getattr(self.input, setting), self.model.timezone
        if text is None:
            return None
        return parse_condition(text, setting=setting, lengths=self.input.lengths, timezone=zone)

    @cached_property
    def formula(self) -> Formula:
        return self._formula(lags_given=False)

    @cached_property
    def formula_to_predict(self) -> Formula:
        """The same terms, with each `lag` and `diff` read from a field of that name."""
        return self._formula(lags_given=True) if self.formula.past else self.formula

    @cached_property
    def most_terms(self) -> int:
        """The most that a key's fit may have."""
        limit = limits.COVARIANCE_TERMS if self.output.covariance else limits.TERMS
        return min(self.formula.most_terms, limits.ROBUST_TERMS if self.model.robust else limit)

    def _formula(self, lags_given: bool) -> Formula:
        fields = self.input.fields.items()
        return parse_formula(
            self.model.formula,
            levels={name: f.listed or Auto(f.most or 50) for name, f in fields if f.levels},
            lengths=self.input.lengths,
            timezone=self.model.timezone,
            absorbed=self.model.absorb is not None,
            lags_given=lags_given,
        )

    @cached_property
    def spec(self) -> str:
        return fingerprints.spec(self)

    @cached_property
    def route(self) -> str:
        return fingerprints.route(self)

    @cached_property
    def following(self) -> str:
        return fingerprints.following(self)

    @cached_property
    def timing(self) -> str:
        return fingerprints.timing(self)

    @property
    def horizon_span(self) -> int:
        """Behind `rekey`, the least milliseconds after which a key or a row is let go. Else 0."""
        spans = filter(None, [self.state.forget_after, self.input.final_after])
        return min(map(milliseconds, spans), default=0) if self.input.rekeyed else 0

    @cached_property
    def timed(self) -> bool:
        """Whether event time affects the fit."""
        decays_or_slides = self.model.half_life_span.ms or self.model.window_span.ms
        ordered = self.formula.past is not None and self.input.time is not None
        return bool(
            decays_or_slides or ordered or self.input.final_after or self.state.forget_after
        )

    @property
    def output_topic(self) -> str:
        return self.output.topic or f"{self.name}.coefficients"

    @property
    def rejects_topic(self) -> str:
        return self.output.rejects_topic or f"{self.name}.rejects"

    @property
    def terms_topic(self) -> str:
        return f"{self.name}.terms"

    @property
    def state_topic(self) -> str:
        return f"{self.name}.state"

    @property
    def control_topic(self) -> str:
        return f"{self.name}.control"

    @property
    def rekeyed_topic(self) -> str:
        return f"{self.name}.rekeyed"

    @property
    def model_topic(self) -> str:
        """The topic that the model reads, in which records locate their observation."""
        return self.rekeyed_topic if self.input.rekeyed else self.input.topic

    @property
    def topic_names(self) -> list[str]:
        own = [self.output_topic, self.rejects_topic, self.state_topic, self.control_topic]
        return [self.input.topic, *own, self.rekeyed_topic, *[self.terms_topic] * self.output.table]


def reveal(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """`[kafka]` or `[registry]` as plain values, for a client and never for a log."""
    return {
        name: value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in settings.items()
    }
