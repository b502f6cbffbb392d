"""Downloads the models that a sweep names as `hf://OWNER/REPO[@REVISION][/FILE]` from the Hugging Face Hub."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from inferlap.cache import cache_folder
from inferlap.errors import ConfigError, ModelError
from inferlap.graph import Format

SCHEME = "hf://"

# A revision ends at the first slash, unless it is one of git's full names. Any other slash in it is written as %2F.
# huggingface_hub's own parser is missing from its older versions, and takes `refs/heads/x` for the revision `refs`.
_REVISION = r"refs/(?:pr|convert|heads|tags)/[^/]+|\w[^/]*"
_ADDRESS = re.compile(rf"(?i:hf)://(\w[\w.-]*/\w[\w.-]*)(?:@({_REVISION}))?(?:/(.*))?")


def download(address: str, formats: Sequence[Format]) -> Path:
    """Downloads a model and the files that it refers to into inferlap's cache, and returns the model's path.

    They are real files, not the links of the Hub's own cache, which runtimes refuse to follow.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or ".." in Path(match[3] or "").parts or (match[3] or "").startswith("/"):
        raise ConfigError(f"Write {address} as {SCHEME}OWNER/REPO/FILE, or {SCHEME}OWNER/REPO@REVISION/FILE.")
    repo, revision, name = match.groups()
    revision = revision and unquote(revision)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    folder = cache_folder("hub", repo, quote(revision or "main", safe=""))

    def fetch(name: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision, local_dir=folder))

    try:
        name = name or _only_model(address, huggingface_hub.list_repo_files(repo, revision=revision), formats)
        path = fetch(name)
        for companion in _companions(path, formats):
            fetch(posixpath.join(posixpath.dirname(name), companion))
    except ConfigError:
        raise
    except Exception as error:  # The client raises those of whichever HTTP library its version uses.
        reason = " ".join(str(error).split("\n\n")[:2]).replace("\n", " ")
        raise ConfigError(
            f"Cannot download {address}: {reason} Check the name; a private model needs HF_TOKEN."
        ) from None
    return path


def _only_model(address: str, names: Sequence[str], formats: Sequence[Format]) -> str:
    """Chooses the file for an address that names only a repository, if just one can be meant."""
    found = [name for name in names if any(name.lower().endswith(each.suffixes) for each in formats)]
    # Exporters name the plain model `model`, and its quantised variants after it.
    found = [name for name in found if Path(name).stem == "model"] or found
    if len(found) != 1:
        listing = ", ".join(found[:20]) or "none that an installed backend reads"
        raise ConfigError(f"Name one file, as in {address.rstrip('/')}/FILE. Its models: {listing}.")
    return found[0]


def _companions(path: Path, formats: Sequence[Format]) -> list[str]:
    """The files that a model refers to, such as external weights, except those outside its own folder."""
    for each in formats:
        if each.companions and path.name.lower().endswith(each.suffixes):
            with suppress(ModelError):
                return [name for name in each.companions(path) if ".." not in name and not name.startswith("/")]
    return []
