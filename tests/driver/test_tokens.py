"""Reading a cluster's token."""

import pytest

from inferlap import ConfigError
from inferlap.executors.ray import tokens


@pytest.fixture
def token_file(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    return tmp_path / "token"


def test_a_token_is_read_without_its_line_end(token_file):
    token_file.write_bytes(b"secret\r\n")
    assert tokens.given() == "secret"


@pytest.mark.parametrize("content", [None, b"\n", b"\xdf\x00\xff"])
def test_a_file_that_holds_no_token_is_named(token_file, content):
    if content:
        token_file.write_bytes(content)
    with pytest.raises(ConfigError, match=f"RAY_AUTH_TOKEN_PATH names {token_file}"):
        tokens.given()
