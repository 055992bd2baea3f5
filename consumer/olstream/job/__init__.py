"""The job file."""

from olstream.job.input import InputField
from olstream.job.load import load_job, parse_job
from olstream.job.settings import Job, reveal
from olstream.job.spans import Span, milliseconds

__all__ = ["InputField", "Job", "Span", "load_job", "milliseconds", "parse_job", "reveal"]
