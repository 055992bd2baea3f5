"""What ordinary intervals and tests take from a record."""

from collections.abc import Mapping
from typing import Any


def interval_df(record: Mapping[str, Any]) -> float:
    """The degrees of freedom of a record's intervals and tests."""
    clusters = record.get("clusters")
    return float(record["df"] if clusters is None or not record["df"] else max(clusters - 1, 0))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}")


def quantile(df: Any, level: float) -> Any:
    """How many standard errors an interval reaches on either side. `df` may be an array."""
    from scipy.special import stdtrit

    require_level(level)
    return -stdtrit(df, (1 - level) / 2)  # 1 + level could round to 2
