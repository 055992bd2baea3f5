"""How `replay` reads a time. Its work is tested with a broker, in tests/guarantee."""

import click
import pytest

from olstream.cli.replay import command

NEW_YEAR = 1_767_225_600_000  # 2026


def read(option, text):
    (parameter,) = (each for each in command.params if option in each.opts)
    return parameter.process_value(click.Context(command), text)


@pytest.mark.parametrize("option", ["--from", "--until"])
def test_a_time_is_iso_8601_or_milliseconds(option):
    for text in ("2026-01-01", "20260101", "20260101T0100+01", str(NEW_YEAR)):
        assert read(option, text) == NEW_YEAR
    for early in (0, 60_000, 200_000, 20_261_301):
        assert read(option, str(early)) == early


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026", "a date"),
        ("202601", "a date"),
        ("202601011230", "a date"),
        ("20260101123000", "a date"),
        ("1767225600", "an epoch time in s"),
        ("1767225600000000", "an epoch time in us"),
    ],
)
def test_digits_that_would_be_misread_as_milliseconds_are_refused(text, cause):
    with pytest.raises(click.BadParameter, match=f"looks like {cause},"):
        read("--from", text)
