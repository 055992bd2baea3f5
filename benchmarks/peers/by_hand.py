"""Consumers written directly on confluent-kafka. Each runs until it is killed.

Usage: by_hand.py KIND BROKERS GROUP INPUT OUTPUT FEATURES
"""

import json
import sys
from collections import defaultdict

import numpy as np
import textbook
from confluent_kafka import Consumer, Producer

kind, brokers, group, source, sink, features = sys.argv[1:]
FIELDS = [f"x{index}" for index in range(int(features))]
CLIENT = {"bootstrap.servers": brokers, "socket.nagle.disable": True}


def subscribe(settings=()):
    consumer = Consumer(
        {
            **CLIENT,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 50,  # progress is read from the committed offsets
            "fetch.queue.backoff.ms": 10,  # the default stalls a second when the queue fills
            **dict(settings),
        }
    )
    consumer.subscribe([source])
    return consumer


def send(producer, key, value):
    while True:
        try:
            return producer.produce(sink, value, key)
        except BufferError:
            producer.poll(0.005)


def loop():
    """json, the NumPy textbook update and one produce per message. A crash loses every fit."""
    consumer, producer = subscribe(), Producer(CLIENT)
    states = defaultdict(lambda: textbook.start(1 + len(FIELDS)))
    while True:
        for message in consumer.consume(1000, 0.02):
            row, key = json.loads(message.value()), message.key()
            x = np.array([1.0, *[row[field] for field in FIELDS]])
            beta = textbook.update(states[key], x, row["y"])
            send(producer, key, json.dumps({"beta": beta.tolist()}))
        producer.poll(0)


def consume():
    consumer = subscribe()
    while True:
        for message in consumer.consume(1000, 0.02):
            message.key(), message.value(), message.offset()


def copy():
    consumer, producer = subscribe(), Producer(CLIENT)
    while True:
        for message in consumer.consume(1000, 0.02):
            send(producer, message.key(), message.value())
        producer.poll(0)


def transact():
    """Copies whatever has arrived in one transaction, and at once begins the next."""
    consumer = subscribe({"enable.auto.commit": False})
    producer = Producer({**CLIENT, "transactional.id": group, "retry.backoff.ms": 5})
    producer.init_transactions()
    while True:
        if messages := consumer.consume(10_000, 0.001):
            producer.begin_transaction()
            for message in messages:
                send(producer, message.key(), message.value())
            producer.send_offsets_to_transaction(
                consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
            )
            producer.commit_transaction()


{"loop": loop, "consume": consume, "copy": copy, "transact": transact}[kind]()
