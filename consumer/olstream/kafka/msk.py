"""Amazon MSK's IAM login: OAUTHBEARER, with tokens from AWS's signer.

A job asks for it as Java's clients do, by the mechanism AWS_MSK_IAM. The credentials are those that
any AWS tool would find, so none is in the job file.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from olstream.errors import OlstreamError, Unavailable, missing_extra

_MECHANISM = "AWS_MSK_IAM"
_SPELLINGS = ("sasl.mechanism", "sasl.mechanisms")
_REGION = "aws.region"
_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_REUSE_SECONDS = 30

log = logging.getLogger(__name__)


def with_login(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A client's settings as librdkafka takes them. Without that mechanism they are unchanged."""
    if not any(str(settings.get(name)).upper() == _MECHANISM for name in _SPELLINGS):
        return dict(settings)
    tokens = _tokens(_region(settings))
    tokens.current()  # the client would wait ten seconds for a token, and not say why it has none
    others = {name: v for name, v in settings.items() if name not in (*_SPELLINGS, _REGION)}
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": tokens.for_client}
    return {"security.protocol": "SASL_SSL"} | others | login


def _region(settings: Mapping[str, Any]) -> str:
    """The brokers' names come before the environment, which says where the client is."""
    servers = settings.get("bootstrap.servers") or settings.get("metadata.broker.list")
    named = _IN_HOST.search(str(servers).lower())
    ambient = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region := settings.get(_REGION) or (named[1] if named else ambient):
        return str(region)
    raise OlstreamError(f'{_MECHANISM} needs the cluster\'s region: set "{_REGION}" under [kafka]')


class _Tokens:
    """Each signing looks the credentials up afresh, so clients that start together share one."""

    def __init__(self, region: str) -> None:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise missing_extra(_MECHANISM, "msk") from None
        self._signer, self._region = MSKAuthTokenProvider, region
        self._lock = threading.Lock()
        self._latest: tuple[str, float] | None = None
        self._signed = 0.0

    def current(self) -> tuple[str, float]:
        """A token, and when it expires in epoch seconds."""
        with self._lock:
            if self._latest is None or time.monotonic() - self._signed > _REUSE_SECONDS:
                self._latest, self._signed = self._sign(), time.monotonic()
            return self._latest

    def for_client(self, _: str | None) -> tuple[str, float]:
        """Called on a thread of the client's, which tries again ten seconds after a failure."""
        try:
            return self.current()
        except OlstreamError as error:
            log.warning("%s", error)
            raise

    def _sign(self) -> tuple[str, float]:
        try:
            token, expiry_ms = self._signer.generate_auth_token(self._region)
        except Exception as error:  # its text may quote a credentials file or a helper's output
            missing = isinstance(error, AttributeError)  # the signer found None, and used it
            why = "no AWS credentials were found" if missing else type(error).__name__
            kind = Unavailable if self._latest else OlstreamError  # what once worked may again
            raise kind(
                f"cannot sign in to Amazon MSK: {why}. "
                "`aws sts get-caller-identity` looks for the same credentials."
            ) from None
        return token, expiry_ms / 1000


_tokens = cache(_Tokens)
