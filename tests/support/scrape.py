"""Reading a worker's HTTP endpoints."""

from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


def get(port: int, path: str) -> tuple[int, str]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(port: int) -> dict[str, list[tuple[dict[str, str], float]]]:
    """The labels and value of every sample, by name."""
    found = defaultdict(list)
    for family in text_string_to_metric_families(get(port, "/metrics")[1]):
        for sample in family.samples:
            found[sample.name].append((sample.labels, sample.value))
    return dict(found)
