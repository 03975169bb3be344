"""The webhook's certificates. Each leader makes its own, and their keys stay in its memory."""

import base64
import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

_ROTATE_AFTER, _VALID_FOR = timedelta(days=30), timedelta(days=90)
_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class _Certificate:
    pem: bytes
    tls: ssl.SSLContext
    made_at: datetime

    def is_valid(self, now: datetime) -> bool:
        return -_CLOCK_SKEW < now - self.made_at < _VALID_FOR


class Certificates:
    """The next one is trusted for a month before it is served, so a rotation loses no request."""

    def __init__(self, hosts: Collection[str], now: datetime) -> None:
        self._hosts = hosts
        self._served, self._next = _self_signed(hosts, now), _self_signed(hosts, now)

    @property
    def tls(self) -> ssl.SSLContext:
        return self._served.tls

    @property
    def bundle(self) -> str:
        return base64.b64encode(self._served.pem + self._next.pem).decode()

    def rotate_if_due(self, now: datetime) -> None:
        if now - self._next.made_at > _ROTATE_AFTER or not self._served.is_valid(now):
            # The system clock may have jumped.
            self._next = self._next if self._next.is_valid(now) else _self_signed(self._hosts, now)
            self._served, self._next = self._next, _self_signed(self._hosts, now)


def _self_signed(hosts: Collection[str], now: datetime) -> _Certificate:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    name = x509.Name.from_rfc4514_string(f"CN=reconciler-{serial:x}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, password = certificate.public_bytes(Encoding.PEM), secrets.token_hex().encode()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module takes a key only from a file.
    with tempfile.NamedTemporaryFile() as file:
        file.write(pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password)))
        file.flush()
        tls.load_cert_chain(file.name, password=password)
    return _Certificate(pem, tls, now)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
