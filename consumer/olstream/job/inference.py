"""The settings `model.errors` and `model.prior`."""

import difflib
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, StrictInt, ValidationError, WrapValidator

from olstream import limits
from olstream.job.section import Section

if TYPE_CHECKING:
    from olstream.job.settings import Job

Kind = Literal["classical", "HC1", "cluster", "HAC"]
Positive = Annotated[float, Field(gt=0, le=limits.MAGNITUDE, strict=True)]


class Clustered(Section):
    cluster: Annotated[str, Field(min_length=1)]
    """The field whose equal values mark rows that are not independent, such as a user's."""


class NeweyWest(Section):
    hac: Annotated[StrictInt, Field(ge=1, le=limits.HAC_LAGS)]
    """How many of the key's rows apart the noise may be correlated."""


def _one_message(value: Any, validate: Any) -> Any:
    """Pydantic would give a fault for each form."""
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(
            'use "classical", "HC1", { cluster = "FIELD" }, '
            f"or {{ hac = LAGS }} with 1 to {limits.HAC_LAGS:,} lags"
        ) from None


Errors = Annotated[Literal["classical", "HC1"] | Clustered | NeweyWest, WrapValidator(_one_message)]


class Normal(Section):
    mean: Annotated[float, Field(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE, strict=True)]
    sd: Positive


class Prior(Section):
    sigma: Positive
    """The noise that is expected in a row of weight 1."""
    terms: Annotated[dict[str, Normal], Field(min_length=1)]
    """What is believed of each coefficient, before a key has rows."""

    def rows(self, terms: tuple[str, ...]) -> list[tuple[int, float, float]]:
        """Each pseudo-row's place among `terms`, its response and its weight."""
        rows = []
        for name, belief in self.terms.items():
            if name not in terms:
                near = difflib.get_close_matches(name, terms, 1)
                hint = f"did you mean {near[0]!r}?" if near else f"use {', '.join(terms[:20])}"
                raise ValueError(f"the prior names {name!r}, which is not a term; {hint}")
            if not 1e-25 <= self.sigma / belief.sd <= 1e25:
                raise ValueError(f"the prior's sd for {name!r} must be within 1e25 times its sigma")
            rows.append((terms.index(name), belief.mean, (self.sigma / belief.sd) ** 2))
        return rows


def kind_of(errors: Errors) -> Kind:
    """The name that a record gives them."""
    return errors if isinstance(errors, str) else "HAC" if hasattr(errors, "hac") else "cluster"


def check_inference(job: "Job") -> None:
    if job.model.prior:
        job.model.prior.rows(job.formula.shared_terms)
    if job.model.robust and len(job.formula.terms) > limits.ROBUST_TERMS:
        raise ValueError(
            f"robust errors allow at most {limits.ROBUST_TERMS} terms, as their memory grows with "
            f"the fourth power, and the formula has {len(job.formula.terms)}; to keep a large "
            "category, absorb it and cluster on it"
        )
