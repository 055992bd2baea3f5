"""Sending observations to a job's input topic."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import orjson
from confluent_kafka import KafkaError, KafkaException, Message

from olstream.arrays import Ints
from olstream.client.errors import DeliveryFailed, InvalidObservation
from olstream.client.messages import JsonWriter, Outgoing, as_table, blocks
from olstream.errors import OlstreamError, Unavailable
from olstream.inputs.fields import Fields
from olstream.inputs.frames import Evaluator
from olstream.inputs.keys import WHOLE_KEY_BYTES, each_distinct
from olstream.inputs.rows import Reject
from olstream.inputs.single import OneObservation
from olstream.inputs.values import Reading, Refusal, show, to_text
from olstream.job import Job, load_job
from olstream.kafka.clients import attempt, failure
from olstream.kafka.cluster import Cluster
from olstream.kafka.ownership import Ownership
from olstream.kafka.quirks import look_up
from olstream.kafka.sample import sample_rows
from olstream.partitioners import partitions_of
from olstream.text import count

Key = str | int

_SAMPLE = 400  # messages from which to tell how the topic's other producers partition
_TUNING = {"message.timeout.ms": 60_000, "queue.buffering.max.kbytes": 2**16}


def require_writable(job: Job) -> None:
    source = job.input
    if source.format not in ("json", "arrow") or source.envelope != "none":
        kind = source.format if source.envelope == "none" else source.envelope
        raise OlstreamError(f"olstream writes plain JSON and Arrow, and this job reads {kind}")
    if source.id_is_key:
        raise OlstreamError(
            "olstream sends the model's key as the message key, which this job takes for the "
            "row's id; set input.id to a field"
        )
    if source.message_key_format == "registry" and not source.key:
        raise OlstreamError("olstream does not write message keys framed by Schema Registry")


class ObservationProducer:
    """Checks rows as the job will, and sends each to the partition where the job expects its key.

    Sending is asynchronous. A failed delivery raises `DeliveryFailed` from the next call, so end
    with `close` or `flush`. Use it from one thread at a time.
    """

    def __init__(self, job: Job | Cluster | str | os.PathLike[str]) -> None:
        if not isinstance(job, Cluster):
            job = Cluster(job if isinstance(job, Job) else load_job(job))
        cluster, self.job = job, job.job
        require_writable(self.job)
        self._topic = self.job.input.topic
        self._partitions = cluster.describe(self._topic).partitions
        self.partitioner = _partitioner(cluster, self._partitions)
        self._address = lru_cache(2**16)(self._find_address)
        self._evaluator, self._json = Evaluator(self.job), JsonWriter(self.job)
        self._keyed, self._arrow = bool(self.job.input.key), self.job.input.blocks
        batch_only = self._arrow or self.job.formula.past  # one row alone has no lags to evaluate
        self._one = None if batch_only else OneObservation(Fields(self.job))
        failures: list[tuple[KafkaError, Message]] = []
        self._failures, self._pid = failures, os.getpid()
        reports = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: failures.append((error, message)),
        }
        self._producer = cluster.producer(reports, _TUNING)
        look_up(self._producer, self._topic)

    def send(self, row: Mapping[str, Any], key: Key | None = None) -> None:
        """`key` is needed unless the job takes its key from a field."""
        has_key = key is None if self._keyed else type(key) in (str, int)
        own = self._one.key(row) if has_key and self._one else None
        if own is None:
            self.send_many([row], key)
        else:
            self._produce([(*self._json.values([row]), *self._address(own or key))])  # type: ignore[list-item]

    def send_many(self, rows: Any, key: Key | Iterable[Key] | None = None) -> None:
        """`rows` is a list of dicts, a dict of columns, a data frame or an Arrow table.

        `key` is one for all the rows, or one for each. If any row is invalid, none is sent.
        A row that `input.where` filters out is sent, and needs none of the other fields.
        """
        if fields := self.job.input.key_fields:
            if key is not None:
                raise OlstreamError(f"this job takes its key from {', '.join(fields)}; pass none")
        elif key is None:
            raise OlstreamError("this job takes its key from the message; pass key=")
        if isinstance(rows, list | tuple) and not rows:
            return
        rows = self._in_form(rows)
        checked, own = self._evaluator.keyed(rows)
        if checked.rejects:
            raise InvalidObservation(checked.rejects, len(rows))
        names, index = own.texts if key is None else _given_keys(key, len(rows))
        self.send_unchecked(rows, names, np.arange(len(rows)) if index is None else index)

    def send_unchecked(self, rows: Any, keys: Sequence[str], key_index: Ints) -> None:
        """Row i has the key `keys[key_index[i]]`, or none if that is empty."""
        rows, (names, places) = self._in_form(rows), self._addresses(keys)
        messages: Iterable[Outgoing]
        if not self._arrow:
            each = map(names.__getitem__, key_index.tolist())
            messages = zip(self._json.values(rows), each, places[key_index].tolist(), strict=True)
        elif self.job.input.key_fields:
            messages = [(block, None, at) for at, block in blocks(rows, places[key_index])]
        else:
            messages = [(block, names[k], int(places[k])) for k, block in blocks(rows, key_index)]
        self._produce(messages)

    def flush(self) -> None:
        """Waits until Kafka has acknowledged everything sent, or it has timed out."""
        if os.getpid() != self._pid:
            return  # what is waiting is the parent's to send
        with attempt(f"write to {self._topic}"):
            while self._producer.flush(0.2):  # in steps, so that a signal is seen
                pass
        self._raise_failures()

    def close(self) -> None:
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is KeyboardInterrupt:
            self._producer.purge()
        else:
            self.close()

    def _in_form(self, rows: Any) -> Any:
        if self._arrow:
            return as_table(rows)
        return rows if isinstance(rows, list | tuple) else as_table(rows).to_pylist()

    def _addresses(self, keys: Sequence[str]) -> tuple[list[bytes | None], Ints]:
        """Each key as it is written, and its partition."""
        form = "text" if self._keyed else self.job.input.message_key_format
        places = partitions_of(list(map(str.encode, keys)), self._partitions, self.partitioner)
        return [_written(key, form) if key else None for key in keys], places

    def _find_address(self, key: Key) -> tuple[bytes | None, int]:
        (name,), (place,) = self._addresses(_given_keys(key, 1)[0])
        return name, int(place)

    def _produce(self, messages: Iterable[Outgoing]) -> None:
        self._raise_failures()
        produce, topic = self._producer.produce, self._topic
        try:
            for value, key, partition in messages:
                while True:
                    try:
                        produce(topic, value, key, partition)
                        break
                    except BufferError:
                        self._producer.poll(0.02)
            self._producer.poll(0)
        except KafkaException as error:
            raise failure(f"write to {topic}", error.args[0]) from None

    def _raise_failures(self) -> None:
        if os.getpid() != self._pid:
            raise OlstreamError("a fork has no thread to send with; make the producer after it")
        if self._failures:
            failures = self._failures.copy()
            self._failures.clear()
            why = failures[0][0].str()
            raise DeliveryFailed(
                f"{count(len(failures), 'message')} to {self._topic} failed: {why}",
                [(message.key(), message.value()) for _, message in failures],
            )


def _written(key: str, form: str) -> bytes:
    if form not in WHOLE_KEY_BYTES:
        return orjson.dumps(key) if form == "json" else key.encode()
    try:
        return int(key).to_bytes(WHOLE_KEY_BYTES[form], signed=True)
    except (ValueError, OverflowError):
        raise OlstreamError(f'the key {show(key)} does not fit key_format = "{form}"') from None


def _given_keys(key: Key | Iterable[Key], rows: int) -> tuple[list[str], Ints]:
    def text(value: Any) -> str:
        try:
            return to_text(value, Reading(()))
        except ValueError as error:
            raise Refusal("key", f"the key {show(value)} {error}") from None

    single = isinstance(key, str | bytes) or not isinstance(key, Iterable)
    given: Any = [key] if single else key
    (names, codes), explain = each_distinct(given, text)
    assert codes is not None
    if single:
        codes = np.zeros(rows, np.int64)
    elif len(codes) != rows:
        raise OlstreamError(f"there are {count(len(codes), 'key')} for {count(rows, 'row')}")
    if explain and (bad := [i for i, code in enumerate(codes.tolist()) if not names[code]]):
        raise InvalidObservation([Reject(i, *explain(0 if single else i).args) for i in bad], rows)
    return names, codes


def _partitioner(cluster: Cluster, partitions: int) -> str:
    """The job's hash. While `auto` is unsettled, the first that fits what is on the topic."""
    try:
        ownership = Ownership(cluster, partitions)
        fitting = set(ownership.hashes)
        if len(fitting) > 1 and partitions > 1:
            bounds = cluster.bounds(cluster.job.input.topic)
            for partition, _, rows in sample_rows(cluster, bounds, _SAMPLE):
                fitting &= ownership.fitting(rows.used_keys(), partition)
    except Unavailable:
        raise
    except OlstreamError as error:
        raise OlstreamError(f"{error}. Set input.partitioner, and nothing need be read.") from None
    return next((name for name in ownership.hashes if name in fitting), ownership.hashes[0])
