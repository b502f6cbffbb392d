"""Finds or makes the token, which is the secret that a cluster asks of its nodes and drivers."""

import os
import secrets
from functools import cache
from pathlib import Path

from platformdirs import user_config_path

from inferlap.errors import ConfigError


def variables(token: str) -> dict[str, str]:
    """The environment variables that make Ray use a token."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}


def given() -> str | None:
    """The token that the environment holds, or whose file it names."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token
    if not (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        return None
    try:
        token = Path(path).read_text(errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"RAY_AUTH_TOKEN_PATH names {path}, which cannot be read: {error.strerror}.") from error
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"RAY_AUTH_TOKEN_PATH names {path}, which holds no token. A token is one line of ASCII text.")
    return token


def for_head() -> tuple[str, str]:
    """Returns a head's token, and how to hand it on. It lasts over restarts, so that nodes can join again."""
    if token := given():
        return token, "the one in this command's environment"
    path = user_config_path("inferlap", ensure_exists=True) / "token"
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path.read_text().strip(), f"export RAY_AUTH_TOKEN_PATH={path}"


@cache
def fresh() -> str:
    """A random token. A process has only one, because Ray keeps the first that it reads."""
    return secrets.token_hex(32)


def for_local_instance() -> str:
    """The token of a local instance."""
    return os.environ.get("RAY_AUTH_TOKEN") or fresh()
