"""A mistake in the config stops the server at start, with its line."""

import re

import pytest
from harness.environment import CLOSED_ADDRESS

pytestmark = pytest.mark.stores("sqlite")

PROVIDER = f'[providers.local]\nbase_url = "http://{CLOSED_ADDRESS}/v1"\n'
MODEL = PROVIDER + '[models.small]\nprovider = "local"\n'

# The mistake is on each text's last line, and the message must hold the word.
MISTAKES = {
    "not TOML": ("[server]\nlease = ", "ripieno.toml"),
    "unknown table": ("[sever]", "sever"),
    "unknown key": ('[server]\nallowed_origin = ["https://app.example.com"]', "allowed_origin"),
    "duplicate key": ('[server]\nlease = "5s"\nlease = "6s"', "duplicate"),
    "wrong type": ('[server]\nallowed_hosts = "a"', "sequence"),
    "bad duration": ('[server]\nlease = "soon"', "soon"),
    "short lease": ('[server]\nlease = "10ms"', "1s"),
    "bad choice": ('[server]\nrecord_calls = "some"', "digests"),
    "origin without a scheme": ('[server]\nallowed_origins = ["app.example.com"]', "origin"),
    "origin with a path": ('[server]\nallowed_origins = ["https://app.example.com/page"]', "origin"),
    "tls without a key": ('[server]\ntls = { cert = "cert.pem" }', "key"),
    "misspelt client_ca": ('[server]\ntls = { cert = "a", key = "b", clientca = "c" }', "clientca"),
    "unknown limit": ("[limits]\nplan_byte = 10", "plan_byte"),
    "negative limit": ("[limits]\nplan_bytes = -1", "-1"),
    "limit of zero": ("[limits]\nopen_streams = 0", "zero"),
    "depth beyond the most": ("[limits]\npayload_depth = 121", "120"),
    "unknown preset": ('[providers.local]\npreset = "openia"', "openia"),
    "bad URL": ('[providers.local]\nbase_url = "file:///v1"', "http"),
    "unset variable": (PROVIDER + 'api_key_env = "NOT_SET_ANYWHERE"', "api_key_env"),
    "unknown provider": (PROVIDER + '[models.small]\nprovider = "locl"', "locl"),
    "unknown fallback": (MODEL + 'fallback = ["large"]', "large"),
    "negative price": (MODEL + "usd_per_mtok = { input = -1.0, output = 1.0 }", "-1"),
    "unknown allowed model": (MODEL + '[agents.writer]\nallow_models = ["smal"]', "smal"),
    "misspelt budget": ("[agents.writer]\nbudget = { token = 5 }", "token"),
    "unknown period": ('[agents.writer]\nbudget = { usd = 5.0, per = "week" }', "week"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_stops_the_server_with_its_line(rig, mistake):
    text, word = MISTAKES[mistake]
    # Far enough down that no column or count is taken for the line.
    text = "# 注释\n" * 70 + text
    process = rig.server(text + "\n\n# the end\n", start=False).launch()

    assert process.wait() == 2
    assert process.stdout == ""
    assert word in process.stderr
    line = text.count("\n") + 1
    assert re.search(rf"(line |ripieno\.toml:){line}\b", process.stderr), process.stderr
    assert not rig.store.path.exists()


def test_a_config_that_is_named_and_missing_is_not_passed_over(rig):
    process = rig.server(flags=["--config", "missing.toml"], start=False).launch()
    assert process.wait() == 2
    assert "missing.toml" in process.stderr
