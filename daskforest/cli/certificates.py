"""Certificates with which the members of one cluster know each other."""

import datetime
from pathlib import Path

try:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
except ImportError as error:
    raise ImportError("making certificates needs a package: pip install cryptography") from error

PEM = serialization.Encoding.PEM


def write_certificates(folder: Path, days: int) -> None:
    """The authority's key is never written, so nothing else can be signed in its name."""
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty: name a new folder")
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    files = {
        "ca.pem": _certify(authority_key, authority_key, days),
        "cert.pem": _certify(key, authority_key, days),
        "key.pem": key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).touch(mode=0o600, exist_ok=False)
        (folder / name).write_bytes(content)
    (folder / ".gitignore").write_text("*\n")


def _certify(
    key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, days: int
) -> bytes:
    is_authority, now = key is signer, datetime.datetime.now(datetime.UTC)
    authority = x509.Name.from_rfc4514_string("CN=daskforest authority")
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(authority if is_authority else x509.Name.from_rfc4514_string("CN=daskforest"))
        .issuer_name(authority)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))  # the hosts' clocks may differ
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        # Python 3.13 and later verify strictly, and then insist on these three.
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
        .sign(signer, hashes.SHA256())
        .public_bytes(PEM)
    )
