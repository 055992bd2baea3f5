"""Messages framed by Schema Registry. Each is read by the schema that wrote it.

Only the registry's own word that an id does not exist refuses a message. Any other failure to get a
schema raises Unavailable, so that an outage never turns good messages into rejects.
"""

import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from olstream.errors import OlstreamError, Unavailable, missing_extra
from olstream.inputs.fields import Readings
from olstream.inputs.formats.connect import Hints
from olstream.inputs.formats.framed import FramedReader
from olstream.inputs.formats.framing import Artifact, Frame, Part, header_frames, unframe
from olstream.inputs.formats.json import Layout, Parsed
from olstream.inputs.rows import Messages
from olstream.inputs.values import Path, Refusal, show
from olstream.job import Job, reveal

try:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
except ImportError:
    raise missing_extra("Schema Registry", "registry") from None

if TYPE_CHECKING:
    from olstream.inputs.formats.apicurio import Apicurio

_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}
_SCHEMA_NOT_FOUND = 40403
_CONTEXT = re.compile(r":\.[^:]*:")  # how a subject outside the default context starts
_DEFAULTS = {"timeout": 5, "max.retries": 0}  # the caller retries, and can poll meanwhile


class Codec(Protocol):
    """One schema. A body is what follows the frame."""

    def open(self, body: bytes) -> Any:
        """Raises Refusal."""

    def type_of(self, body: bytes) -> Any:
        """Which of the schema's types it has, where a schema holds several."""

    def hints(self, body: bytes, path: Path) -> Hints | None: ...

    def parse(self, bodies: list[bytes], layout: Callable[[bytes], Layout]) -> Parsed: ...


class Registry:
    """For the messages of one topic, which is the job's input unless another is given."""

    def __init__(self, job: Job, topic: str | None = None) -> None:
        if "url" not in job.registry:
            raise OlstreamError('this job needs Schema Registry: set url = "..." under [registry]')
        self._settings = settings = _DEFAULTS | reveal(job.registry)
        self._name = "Schema Registry at " + re.sub(r"//[^,]*@", "//", str(settings["url"]))
        try:
            self._client = SchemaRegistryClient(settings)
        except (ValueError, TypeError, OSError) as error:
            # The client quotes a bad URL whole, password and all.
            problem = "url must start with http:// or https://" if "url" in str(error) else error
            raise OlstreamError(f"[registry]: {problem}") from None
        self._format, self._topic = job.input.format, topic or job.input.topic
        self.codec = lru_cache(maxsize=1024)(self._codec)

    def reader(self, readings: Readings) -> FramedReader:
        return FramedReader(lambda frame: self.codec(frame, "value", self._format)[1], readings)

    def register(self, subject: str, avro_schema: str) -> int:
        """The schema's id. Where registering is forbidden, one that is already there serves."""
        schema = Schema(avro_schema, "AVRO")
        with self._asking():
            try:
                return self._client.register_schema(subject, schema)
            except SchemaRegistryError as error:
                if error.http_status_code in (409, 422):
                    raise OlstreamError(
                        f"{self._name} refuses the coefficient schema for {subject}: "
                        f"{show(error.error_message)}"
                    ) from None
                if error.http_status_code != 403:
                    raise
            return int(self._client.lookup_schema(subject, schema).schema_id or 0)

    def open(
        self, value: bytes, header: Frame | None = None, part: Part = "value"
    ) -> tuple[str, Any, Any]:
        """A message's format, its document, and a function from a path to the schema's hints."""
        frame, body = unframe(value, header)
        form, codec = self.codec(frame, part)
        return form, codec.open(body), partial(codec.hints, body)

    def framed_keys(self, messages: Messages) -> list[tuple[bytes | None, Frame | None]]:
        return list(zip(messages.keys, header_frames(messages, "key"), strict=True))

    def open_key(self, key: tuple[bytes | None, Frame | None]) -> tuple[Any, Any]:
        try:
            return (None, None) if key[0] is None else self.open(key[0], key[1], "key")[1:]
        except Refusal as refusal:
            raise Refusal("key", f"the message key: {refusal.args[1]}") from None

    def _codec(self, frame: Frame, part: Part, expected: str | None = None) -> tuple[str, Codec]:
        name: int | UUID
        references: dict[str, str] = {}
        with self._asking():
            if isinstance(frame, Artifact):
                if not frame.binary:
                    raise Refusal("format", "it is in Avro's JSON encoding, not the binary one")
                name, schema = frame.id, self._apicurio.fetch(frame, references)
            else:
                name = int.from_bytes(frame[1:]) if frame[0] == 0 else UUID(bytes=frame[1:])
                schema = self._schema(name, f"{self._topic}-{part}", references)
        form = _FORMATS.get(schema.schema_type or "AVRO")
        if form is None:
            raise Refusal("schema", f"schema {name} is of the type {show(schema.schema_type)}")
        if expected and form != expected:
            raise Refusal("format", f'its schema is {form}; set input.format = "{form}"')
        module = importlib.import_module(f"olstream.inputs.formats.{form.replace('-', '_')}")
        try:
            codec = module.Codec(schema.schema_str, references)
        except Refusal:
            raise
        except Exception as error:  # it is olstream that fails here, and not the message
            raise OlstreamError(f"cannot use schema {name} of {self._name}: {error}") from None
        named = isinstance(frame, Artifact) and form == "protobuf"
        return form, codec.of_type(frame.message) if named else codec  # type: ignore[union-attr]

    @cached_property
    def _apicurio(self) -> "Apicurio":
        from olstream.inputs.formats.apicurio import Apicurio

        return Apicurio(self._settings)

    def _schema(self, name: int | UUID, subject: str, references: dict[str, str]) -> Schema:
        """Each context counts its own ids, and the registry picks the context by the subject."""
        schema = self._fetch(name, subject, None)
        spelling = "serialized" if schema.schema_type == "PROTOBUF" else None  # spares protoc
        if spelling:
            schema = self._fetch(name, subject, spelling)
        if schema.references:
            self._gather(schema, self._context(name, subject), spelling, references, set())
        return schema

    def _fetch(self, name: int | UUID, subject: str | None, spelling: str | None) -> Schema:
        self._client.clear_caches()  # they do not tell one spelling from another
        try:
            if isinstance(name, int):
                return self._client.get_schema(name, subject, spelling)
            return self._client.get_schema_by_guid(str(name), fmt=spelling)
        except SchemaRegistryError as error:
            if subject and error.http_status_code == 404:  # subjects may be named after records
                return self._fetch(name, None, spelling)
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise
            raise Refusal("schema", f"Schema Registry has no schema {name}") from None

    def _context(self, name: int | UUID, subject: str) -> str:
        """What the subjects of a schema's context start with."""
        try:
            found = self._client.get_schema_versions(name, subject) if isinstance(name, int) else []
        except SchemaRegistryError as error:
            if error.http_status_code not in (403, 404):
                raise
            return ""
        return _context_of(found[0].subject or "") if found else ""

    def _gather(
        self,
        schema: Schema,
        context: str,
        spelling: str | None,
        found: dict[str, str],
        seen: set[str],
    ) -> None:
        """The schemas that one refers to, each after those that it needs."""
        for reference in schema.references or ():
            name, subject = reference.name or "", reference.subject or ""
            if name not in seen:
                seen.add(name)
                subject = subject if _context_of(subject) else context + subject
                inner = self._client.get_version(subject, reference.version or 1, True, spelling)
                self._gather(inner.schema, _context_of(subject), spelling, found, seen)
                found[name] = inner.schema.schema_str or ""

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, OlstreamError):
            raise
        except SchemaRegistryError as error:
            status = error.http_status_code
            hint = "; check the credentials under [registry]" if status in (401, 403) else ""
            raise Unavailable(f"{self._name} answered HTTP {status}{hint}") from None
        except Exception as error:  # the client passes on whatever its HTTP stack raises
            raise Unavailable(f"{self._name} did not answer: {type(error).__name__}") from None


def _context_of(subject: str) -> str:
    return found[0] if (found := _CONTEXT.match(subject)) else ""
