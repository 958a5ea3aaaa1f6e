import pytest

from ripieno._endpoints import Address, Endpoints


@pytest.mark.parametrize(
    ("text", "url", "loopback"),
    [
        ("localhost:1", "http://localhost:1", True),
        ("127.0.0.2", "http://127.0.0.2:7717", True),
        ("[::1]:9", "http://[::1]:9", True),
        ("http://node.test/", "http://node.test:80", False),
        ("https://localhost.test", "https://localhost.test:443", False),
    ],
)
def test_an_address_is_host_and_port_or_a_url(text, url, loopback):
    address = Address.parse(text)
    assert (str(address), address.is_loopback) == (url, loopback)


def test_arguments_win_over_the_environment(monkeypatch):
    assert list(map(str, Endpoints().addresses)) == ["http://127.0.0.1:7717"]
    monkeypatch.setenv("RIPIENO_SERVER", "a:1, b:2")
    monkeypatch.setenv("RIPIENO_KEY", "secret\n")
    assert list(map(str, Endpoints().addresses)) == ["http://a:1", "http://b:2"]
    assert Endpoints().metadata == (("authorization", "Bearer secret"),)
    given = Endpoints(["c:3"], key="")
    assert (list(map(str, given.addresses)), given.metadata) == (["http://c:3"], ())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"server": "ftp://a"}, "is not host:port"),
        ({"server": "http://a/v1"}, "is not host:port"),
        ({"server": "a:port"}, "is not host:port"),
        ({"server": " , "}, "names no address"),
        ({"server": "https://me:secret@a"}, "no user or password"),
        ({"key": "secret\nline"}, "printable ASCII"),
        ({"server": "a:1", "tls_ca": "ca.pem"}, "starts with https://"),
        ({"server": "https://a", "tls_cert": "cert.pem"}, "needs both"),
    ],
)
def test_a_mistake_is_named_without_showing_a_secret(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        Endpoints(**arguments)
    assert "secret" not in str(caught.value)


def test_a_certificate_must_be_pem(tmp_path):
    (tmp_path / "ca.der").write_bytes(b"\x30\x82")
    with pytest.raises(ValueError, match=r"ca\.der is not a PEM file"):
        Endpoints("https://a", tls_ca=tmp_path / "ca.der")
