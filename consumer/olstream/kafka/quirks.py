"""Workarounds for confluent-kafka and librdkafka. Each says which fault it is for."""

import ctypes
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from olstream.inputs.rows import Headers

# Errors reach us as exceptions, so the client's own log goes to a queue that nobody reads. A Python
# logger is no option: calling one after a fatal error is a SystemError.
SILENT = {"log_level": 0, "log.queue": True}

# A client asks for metadata where it last sent something, so an admin client would go on asking a
# frozen broker. Only a request that times out on the socket makes it hang up and ask another.
LEAVE_FROZEN_BROKER = {"socket.timeout.ms": 5000}

_LEAKS_TOPIC_IDS = str(confluent_kafka.__version__) in ("2.16.0", "2.16.1", "2.16.2")
_LOOKS = (0.5, 1.0, 2.0)  # seconds
_LONGEST_REQUEST = 3600  # seconds


def timed_out(why: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, why))


def look_up(client: Any, topic: str) -> None:
    """Makes a client learn, now, who leads the topic's partitions and who is the controller.

    Left to itself it looks up a new topic a second late, and an admin client waits for a dead
    broker without asking who took over. A look may go to a frozen broker, so there are several.
    """
    for seconds in _LOOKS:
        with suppress(KafkaException):
            client.list_topics(topic, seconds)
            return


def offset_in(answer: Future[Any]) -> int:
    """A ListOffsets request that times out gives the offset -1001, and no error."""
    if (offset := int(answer.result().offset)) < 0:
        raise timed_out("the partition's leader did not answer")
    return offset


def topic_id_in(description: Any) -> str:
    """Some releases keep a stray reference to each topic id that they make. A busy worker asks at
    every commit, and would leak gigabytes a day. So a reference that nothing here accounts for is
    given back: in those releases only, since in another it may have a rightful holder.
    """
    topic_id, unshared = vars(description).pop("topic_id"), object()
    if _LEAKS_TOPIC_IDS and sys.getrefcount(topic_id) == sys.getrefcount(unshared) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)


def describe_group(admin: AdminClient, group: str, seconds: float) -> Any:
    """librdkafka aborts the process if this request times out just before the group's coordinator
    is found (its issue 4605). So the request is given all the time there is, and we stop waiting.
    """
    answer = admin.describe_consumer_groups([group], request_timeout=_LONGEST_REQUEST)[group]
    try:
        return answer.result(seconds)
    except TimeoutError:
        raise timed_out("the group's coordinator did not answer") from None


def all_headers(batch: list[Message]) -> list[Any]:
    """Each message's, or None. A message with a name that is not UTF-8 counts as having none.

    For that the client returns a half-built list with an error still set. `map` always notices the
    error, and a direct call does not once Python has specialised it.
    """
    found: list[Any] = []
    each = map(Message.headers, batch)
    while len(found) < len(batch):
        try:
            found.extend(each)
        except SystemError:
            batch[len(found)].set_headers([])  # it keeps the list, and would crash on using it
            found.append(None)
    return found


def headers_of(message: Message) -> Headers:
    return all_headers([message])[0] or ()


@contextmanager
def with_cause(producer: Producer) -> Iterator[None]:
    """Once a write has failed an open transaction, other calls may say only "Erroneous state". An
    attempt to begin another is refused with that write's error.
    """
    try:
        yield
    except KafkaException as exception:
        if exception.args[0].code() == KafkaError._STATE:
            producer.begin_transaction()
        raise


def send_offsets(
    producer: Producer, offsets: list[TopicPartition], membership: Any, seconds: float
) -> Future[None]:
    """librdkafka can ignore this call's timeout, and wait for ever on a coordinator that has
    restarted (its issues 5456 and 5511). So it runs on a thread that can be left behind.

    The producer takes no other call about its transaction until this one is done.
    """
    outcome: Future[None] = Future()

    def call() -> None:
        try:
            producer.send_offsets_to_transaction(offsets, membership, seconds)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=call, daemon=True).start()
    return outcome
