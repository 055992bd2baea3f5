import os
from pathlib import Path

import click

from olstream.cli import look
from olstream.errors import missing_extra
from olstream.job import load_job
from olstream.observe.logs import configure_logging


@click.command(
    "serve",
    epilog=look.example(
        "olstream serve job.toml --port 8080",
        "curl localhost:8080/fits/sku-17",
        """curl localhost:8080/predict -d '{"key": "sku-17", "rows": [{"price": 4.99}]}'""",
    ),
)
@click.argument("path", metavar="JOB", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--no-token", is_flag=True, help="Answer anyone who can reach that address.")
def command(path: Path, port: int, host: str, no_token: bool) -> None:
    """Answer for fits and predictions over HTTP. Start more, anywhere, to scale out.

    With OLSTREAM_TOKEN set, a request needs it as a bearer token. Off loopback it must be set.
    """
    job, token = load_job(path), os.environ.get("OLSTREAM_TOKEN", "").strip()
    try:
        from olstream.serve.guard import is_loopback
        from olstream.serve.server import serve
    except ModuleNotFoundError:
        raise missing_extra("serve", "serve") from None
    if token and no_token:
        raise click.UsageError("OLSTREAM_TOKEN is set, so leave out --no-token")
    if not (token or no_token or is_loopback(host)):
        raise click.UsageError(
            f"anyone who can reach {host or 'this machine'} could read the fits; "
            "set OLSTREAM_TOKEN, or pass --no-token"
        )
    configure_logging()
    serve(job, path, host, port, token or None, local=not no_token)
