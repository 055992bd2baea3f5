"""Keys, reasons and numbers as text for people."""

from datetime import UTC, datetime, timedelta


def plain(text: object) -> str:
    """Spell out what a terminal would obey or hide: escapes, newlines, direction marks."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float | None, digits: int = 5) -> str:
    return "null" if value is None else f"{value:.{digits}g}"


def moment(milliseconds: int | None) -> str:
    if milliseconds is None:
        return "none"
    try:
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return f"{milliseconds} ms"
    return f"{time:%Y-%m-%d %H:%M:%S}Z"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
