"""The consortium's certificate authority. A credential is a key and its certificate, in one PEM."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

GRACE = timedelta(days=30)
"""A site's certificate outlasts its term by so much. The coordinator refuses it all the same, but
can then say why and log it, which a failed handshake would not allow."""

_AUTHORITY_TERM = timedelta(days=20 * 365)
_CLOCK_SKEW = timedelta(hours=1)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: Any) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def read_key(text: str) -> Any:
    return load_pem_private_key(text.encode(), None)


def fingerprint(certificate: str) -> str:
    return _read(certificate).fingerprint(SHA256()).hex()


def end_of_term(certificate: str) -> datetime:
    return _read(certificate).not_valid_after_utc - GRACE


def is_issued_by(certificate: str, authority: str) -> bool:
    try:
        _read(certificate).verify_directly_issued_by(_read(authority))
    except (InvalidSignature, UnsupportedAlgorithm, TypeError, ValueError):
        return False
    return True


def is_due(certificate: str) -> bool:
    """Whether two thirds of a certificate's term have passed."""
    start, end = _read(certificate).not_valid_before_utc + _CLOCK_SKEW, end_of_term(certificate)
    return datetime.now(UTC) > start + (end - start) * 2 / 3


def signing_request(key: ec.EllipticCurvePrivateKey) -> str:
    request = x509.CertificateSigningRequestBuilder().subject_name(_name("site"))
    return request.sign(key, SHA256()).public_bytes(Encoding.PEM).decode()


def requested_key(request: str) -> ec.EllipticCurvePublicKey:
    """A `ValueError` unless the request proves that its maker holds a key of the right kind."""
    parsed = x509.load_pem_x509_csr(request.encode())
    key = parsed.public_key()
    if not (isinstance(key, ec.EllipticCurvePublicKey) and parsed.is_signature_valid):
        raise ValueError("not a signed request for an elliptic-curve key")
    return key


class Authority:
    def __init__(self, credential: str) -> None:
        self.credential, self._key, self._own = credential, read_key(credential), _read(credential)
        self.certificate = self._own.public_bytes(Encoding.PEM).decode()

    @classmethod
    def create(cls) -> Self:
        key, name = new_key(), _name("gnnmed consortium")
        only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        draft = (
            _draft(name, name, key.public_key(), datetime.now(UTC) + _AUTHORITY_TERM)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(only_signs, critical=True)
        )
        return cls(key_text(key) + draft.sign(key, SHA256()).public_bytes(Encoding.PEM).decode())

    def certify_site(self, site: str, key: ec.EllipticCurvePublicKey, until: datetime) -> str:
        draft = _draft(_name(f"site {site}"), self._own.subject, key, until + GRACE)
        return self._sign(draft, ExtendedKeyUsageOID.CLIENT_AUTH)

    def server_credential(self, host: str) -> str:
        key, until = new_key(), self._own.not_valid_after_utc
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        draft = _draft(_name("the coordinator"), self._own.subject, key.public_key(), until)
        draft = draft.add_extension(x509.SubjectAlternativeName([name]), critical=False)
        return key_text(key) + self._sign(draft, ExtendedKeyUsageOID.SERVER_AUTH)

    def _sign(self, draft: x509.CertificateBuilder, usage: x509.ObjectIdentifier) -> str:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = (
            draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=True)
            .add_extension(issuer, critical=False)
        )
        return draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM).decode()


def _read(text: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(text.encode())


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, until: datetime
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _CLOCK_SKEW
    draft = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), start, until)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
