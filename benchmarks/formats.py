"""A stream as messages, in each format that olstream reads. Each has its `[input]` beside it."""

import base64
import io
import json
from collections.abc import Callable, Iterator

import fastavro
import numpy as np
import orjson
import pyarrow as pa
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from benchmarks.bench import PARTITIONS, Message
from benchmarks.stream import Stream
from olstream.partitioners import partitions_of

BLOCK_ROWS = 10_000


def _each(stream: Stream, write: Callable[[str, dict], bytes]) -> Iterator[Message]:
    return ((key, write(key, row), -1) for key, row in stream.rows())


def flat_json(stream: Stream) -> Iterator[Message]:
    """The stream's bad rows are by turns cut short, without y, and with a word for a number."""
    for number, ((key, row), bad) in enumerate(zip(stream.rows(), stream.bad, strict=True)):
        if bad and number % 3 == 1:
            del row["y"]
        elif bad and number % 3 == 2:
            row["x0"] = "unknown"
        value = orjson.dumps(row)
        yield key, value[:-20] if bad and number % 3 == 0 else value, -1


NESTED_INPUT = {"fields": {f"x{i}": {"path": f"line.readings[{i}]"} for i in range(8)}}


def nested_json(stream: Stream) -> Iterator[Message]:
    def write(key: str, row: dict) -> bytes:
        return orjson.dumps({"y": row.pop("y"), "line": {"readings": list(row.values())}})

    return _each(stream, write)


def text_numbers(stream: Stream) -> Iterator[Message]:
    return _each(stream, lambda key, row: orjson.dumps({k: str(v) for k, v in row.items()}))


REKEY_INPUT = {"key": "id"}


def key_in_value(stream: Stream) -> Iterator[Message]:
    for number, (key, row) in enumerate(stream.rows()):
        yield None, orjson.dumps(row | {"id": key}), number % PARTITIONS


CONNECT_INPUT = {"envelope": "connect", "key_format": "text"}


def connect(stream: Stream) -> Iterator[Message]:
    fields = [{"type": "double", "optional": False, "field": name} for name in stream.columns]
    schema = {"type": "struct", "fields": fields, "optional": False}
    return _each(stream, lambda key, row: orjson.dumps({"schema": schema, "payload": row}))


DEBEZIUM_INPUT = {"envelope": "debezium", "key_format": "text", "id": []}
_SOURCE = {"connector": "postgresql", "db": "plant", "schema": "public", "table": "readings"}
CHANGE = {"before": None, "source": _SOURCE, "op": "c", "ts_ms": 1_700_000_000_000}


def debezium(stream: Stream) -> Iterator[Message]:
    return _each(stream, lambda key, row: orjson.dumps(CHANGE | {"after": row}))


def _header(registry: str, schema: str, kind: str) -> bytes:
    client = SchemaRegistryClient({"url": registry})
    return b"\0" + client.register_schema(f"bench-{kind}", Schema(schema, kind)).to_bytes(4)


def avro(stream: Stream, registry: str) -> Iterator[Message]:
    fields = [{"name": name, "type": "double"} for name in stream.columns]
    schema = {"type": "record", "name": "Row", "fields": fields}
    header, parsed = _header(registry, json.dumps(schema), "AVRO"), fastavro.parse_schema(schema)

    def write(key: str, row: dict) -> bytes:
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
        return header + body.getvalue()

    return _each(stream, write)


def json_schema(stream: Stream, registry: str) -> Iterator[Message]:
    properties = {name: {"type": "number"} for name in stream.columns}
    header = _header(registry, json.dumps({"type": "object", "properties": properties}), "JSON")
    return _each(stream, lambda key, row: header + orjson.dumps(row))


def protobuf(stream: Stream, registry: str) -> Iterator[Message]:
    file = descriptor_pb2.FileDescriptorProto(name="row.proto", syntax="proto3")
    message = file.message_type.add(name="Row")
    for number, name in enumerate(stream.columns, 1):
        message.field.add(name=name, number=number, type="TYPE_DOUBLE", label="LABEL_OPTIONAL")
    pool = descriptor_pool.DescriptorPool()
    row_type = message_factory.GetMessageClass(pool.Add(file).message_types_by_name["Row"])
    header = _header(registry, base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF")
    header += b"\0"  # the file's first message
    return _each(stream, lambda key, row: header + row_type(**row).SerializeToString())


ARROW_INPUT = {"format": "arrow", "key": "id", "rekey": False, "partitioner": "murmur2"}


def table(stream: Stream) -> pa.Table:
    names = pa.array([f"k{key}" for key in range(stream.keys.max() + 1)])
    return pa.table({"id": names.take(stream.keys)} | stream.columns)


def arrow(stream: Stream) -> Iterator[Message]:
    """Blocks of many keys, each sent to the partition that its keys belong to."""
    names = [f"k{key}".encode() for key in range(stream.keys.max() + 1)]
    homes = partitions_of(names, PARTITIONS)[stream.keys]
    for partition in range(PARTITIONS):
        rows = np.flatnonzero(homes == partition)
        for block in np.array_split(rows, -(-len(rows) // BLOCK_ROWS)):
            data, sink = table(stream[block]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, data.schema) as writer:
                writer.write_table(data)
            yield None, sink.getvalue().to_pybytes(), partition
