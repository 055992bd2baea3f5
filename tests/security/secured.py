"""A private broker with SASL/SCRAM over TLS, which forbids whatever no ACL allows."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from deploy.broker import Broker, free_port
from tests.support.broker import TEST_SETTINGS, require_jars, unavailable


def self_signed(folder: Path, name: str) -> tuple[str, str]:
    """A certificate for 127.0.0.1, and its key."""
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name}".split()
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request], check=True, capture_output=True)
    return certificate.read_text(), key.read_text()


@contextmanager
def secured_broker(folder: Path, passwords: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    """Gives the administrator's plaintext address, the secured address and its certificate."""
    require_jars()
    certificate, key = self_signed(folder, "broker")
    (keystore := folder / "keystore.pem").write_text(key + certificate)
    address = f"127.0.0.1:{free_port()}"
    broker = Broker(
        {
            **TEST_SETTINGS,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore.as_posix(),
        }
    )
    broker.settings["listeners"] += f",SASL_SSL://{address}"
    with broker:
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        users = [UserScramCredentialUpsertion(u, scram, p.encode()) for u, p in passwords.items()]
        admin = AdminClient({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        for created in admin.alter_user_scram_credentials(users).values():
            created.result()
        yield broker.bootstrap, address, certificate
