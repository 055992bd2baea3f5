"""Kafka messages in bulk. Every loop over a batch runs in C, through `map`."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import cast

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from olstream.arrays import Ints
from olstream.job import Job
from olstream.kafka.clients import attempt
from olstream.kafka.quirks import look_up

Place = tuple[str, int]  # a topic and a partition

offset_of = cast(Callable[[Message], int], Message.offset)


def batch_size(job: Job, topic: str) -> int:
    """How many messages to take at a time. An Arrow block is a batch in itself."""
    blocks = job.input.blocks and topic in (job.input.topic, job.model_topic)
    return 128 if blocks else 4000


def assign(consumer: Consumer, topic: str, starts: Mapping[int, int]) -> None:
    """Starts fetching these partitions at these offsets, beside any others."""
    with attempt(f"read {topic}"):
        look_up(consumer, topic)
        consumer.incremental_assign([TopicPartition(topic, *start) for start in starts.items()])


def fetch(
    consumer: Consumer, most: int, wait: float = 0.1
) -> tuple[dict[Place, list[Message]], list[tuple[KafkaError, Message]]]:
    """What has arrived: messages by partition, and events such as errors and ends of log."""
    first = consumer.poll(wait)  # `consume` would sit out the whole wait for a full batch
    if first is None:
        return {}, []
    batch = [first, *consumer.consume(most - 1, 0)]
    errors = list(map(Message.error, batch))
    events = []
    if any(errors):
        events = [(e, message) for e, message in zip(errors, batch, strict=True) if e is not None]
        batch = [message for e, message in zip(errors, batch, strict=True) if e is None]
    runs: dict[Place, list[Message]] = {}
    for topic, of_topic in groupby(batch, Message.topic):
        for partition, run in groupby(of_topic, Message.partition):
            runs.setdefault(cast(Place, (topic, partition)), []).extend(run)
    return runs, events


def place_of(event: Message) -> Place:
    """An error may be of no partition."""
    return event.topic() or "", event.partition() or 0


def offsets_of(batch: list[Message]) -> Ints:
    first, last = offset_of(batch[0]), offset_of(batch[-1])
    if last - first == len(batch) - 1:
        return np.arange(first, last + 1)
    return np.fromiter(map(offset_of, batch), np.int64, len(batch))
