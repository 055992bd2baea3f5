"""What every table of the job file shares: it is frozen, and its faults are put in words."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=249)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key, cls.model_fields, 1)
                listed = f"the keys are {', '.join(cls.model_fields)}"
                hint = f"did you mean {near[0]!r}?" if near else listed
                raise ValueError(f"unknown key {key!r}; {hint}")
        return data


def in_words(error: ValidationError) -> str:
    return "; ".join(map(_fault, error.errors()))


def _fault(fault: ErrorDetails) -> str:
    text = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch":
        text = "use only letters, digits, dots, dashes and underscores"
    return f"{'.'.join(map(str, fault['loc']))}: {text}".removeprefix(": ")
