"""`[model]`: what is fitted."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, model_validator

from olstream import limits
from olstream.job.inference import Clustered, Errors, Positive, Prior
from olstream.job.section import Section
from olstream.job.spans import Span, span


class Model(Section):
    formula: str
    """Such as `log(qty) ~ log(price) + promo`. `- 1` drops the intercept."""
    absorb: str | None = None
    """A category of any size, whose effects are swept out and not published."""
    weight: str | None = None
    """The field that holds each row's weight."""
    half_life: Annotated[StrictInt | StrictFloat | str, AfterValidator(span)] | None = None
    """A duration in event time, or a count of the key's rows."""
    window: Annotated[StrictInt | str, AfterValidator(span)] | None = None
    """A duration in event time, or a count of the key's rows."""
    ridge: Annotated[float, Field(ge=0, le=limits.MAGNITUDE)] = 0.0
    """The penalty on each squared coefficient but the intercept."""
    prior: Prior | None = None
    """What is believed of some coefficients, which steadies keys with few rows."""
    errors: Errors = "classical"
    """The standard errors: `classical`, `HC1`, `{ cluster = "user" }` or `{ hac = 24 }`."""
    outlier: Positive | None = None
    """Keep a row out of the fit when its `z` is further than this from zero."""
    timezone: str = "UTC"
    """The zone of `hour`, `weekday` and `month`, and of times written without an offset."""
    diagnostics: bool = False
    """Publish live checks for drift, non-constant variance and autocorrelation."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window_span.rows > limits.WINDOW_ROWS:
            raise ValueError(f"a window holds at most {limits.WINDOW_ROWS:,} rows")
        return self

    @property
    def half_life_span(self) -> Span:
        return Span.of(self.half_life)

    @property
    def window_span(self) -> Span:
        return Span.of(self.window)

    @property
    def robust(self) -> bool:
        return self.errors != "classical"

    @property
    def cluster(self) -> str | None:
        return self.errors.cluster if isinstance(self.errors, Clustered) else None

    @property
    def hac(self) -> int:
        """The lags, or 0."""
        return getattr(self.errors, "hac", 0)
