"""From TOML to a `Job`, with its faults in words."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from olstream.errors import OlstreamError
from olstream.job.section import in_words
from olstream.job.settings import Job


def load_job(path: str | os.PathLike[str]) -> Job:
    try:
        return parse_job(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise OlstreamError(f"{path}: {error.strerror}") from None
    except (OlstreamError, ValueError, RecursionError) as error:
        raise OlstreamError(f"{path}: {error}") from None


def parse_job(data: Mapping[str, Any]) -> Job:
    try:
        return Job.model_validate(_expand(data))
    except ValidationError as error:
        raise OlstreamError(in_words(error)) from None


def _expand(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise OlstreamError(f"the environment variable {match[1]} is not set")
    return os.environ[match[1]]
