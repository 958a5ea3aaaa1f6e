"""Certificates made with `openssl`, in the ways that PostgreSQL's manual shows and in some wrong ones."""

import datetime
import subprocess

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

AUTHORITY = "basicConstraints=critical,CA:true"


def make(folder):
    """Writes `NAME.crt` for each certificate, with its intermediates. Every leaf has the key `leaf.key`."""

    def openssl(*arguments, input=None):
        return subprocess.run(
            ["openssl", *arguments], cwd=folder, input=input, capture_output=True, check=True
        ).stdout

    def sign(name, subject, key, issuer=None, *extensions):
        """Without extensions, OpenSSL up to 3.1 makes an X.509 v1 certificate."""
        request = openssl("req", "-new", "-key", f"{key}.key", "-subj", f"/CN={subject}")
        options = (
            ["-CA", f"{issuer}.crt", "-CAkey", f"{keys[issuer]}.key", "-CAcreateserial"] if issuer else []
        )
        options = options or ["-signkey", f"{key}.key"]
        if extensions:
            (folder / "extensions").write_text("\n".join(extensions))
            options += ["-extfile", "extensions"]
        chain = (folder / f"{issuer}.crt").read_bytes() if issuer in issued else b""
        (folder / f"{name}.crt").write_bytes(
            openssl("x509", "-req", "-days", "2", *options, input=request) + chain
        )
        keys[name] = key
        if issuer:
            issued.add(name)

    keys, issued = {}, set()
    for key in ["root", "leaf"]:
        openssl("genpkey", "-algorithm", "RSA", "-out", f"{key}.key")
    for key in ["other", "middle"]:
        openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", f"{key}.key")
    openssl("req", "-new", "-x509", "-key", "leaf.key", "-subj", "/CN=localhost", "-out", "self-signed.crt")
    sign("root", "root", "root", None, AUTHORITY)
    # It has the right root's name, and another key.
    sign("other", "root", "other", None, AUTHORITY)
    sign("v1", "localhost", "leaf", "root")
    sign("client", "holder", "leaf", "root")
    sign("middle", "middle", "middle", "root", AUTHORITY)
    sign("v1-under-intermediate", "localhost", "leaf", "middle")
    sign("alternative-names", "localhost", "leaf", "root", "subjectAltName=DNS:*.db.test,IP:127.0.0.1")
    sign("for-clients", "localhost", "leaf", "root", AUTHORITY, "extendedKeyUsage=clientAuth")
    for name, extensions in {
        "v1": [],
        "leaf": ["basicConstraints=CA:false"],
        "constrained": [AUTHORITY, "nameConstraints=critical,permitted;DNS:elsewhere.test"],
    }.items():
        sign(f"{name}-issuer", name, "middle", "root", *extensions)
        sign(f"v1-under-{name}", "one.db.test", "leaf", f"{name}-issuer")
    sign("v3-under-constrained", "one.db.test", "leaf", "constrained-issuer", "basicConstraints=CA:false")
    sign("last", "last", "other", "root", f"{AUTHORITY},pathlen:0")
    sign("beyond", "beyond", "middle", "last", AUTHORITY)
    sign("v1-too-deep", "one.db.test", "leaf", "beyond")
    _write_expired(folder)
    for key in folder.glob("*.key"):
        key.chmod(0o600)


def _write_expired(folder):
    key = serialization.load_pem_private_key((folder / "leaf.key").read_bytes(), None)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    dates = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2020, 2021)]
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, hashes.SHA256())
    (folder / "expired.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
