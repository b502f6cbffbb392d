"""Downloads the models that a sweep names as `hf://OWNER/REPO[@REVISION][/FILE]` from the Hugging Face Hub."""

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote, unquote

from inferlap.cache import cache_folder
from inferlap.errors import ConfigError, ModelError
from inferlap.graph import Format
from inferlap.sweep.finding import archives, foreign

SCHEME = "hf://"

# A revision ends at the first slash, unless it is one of git's full names. Any other slash in it is written as %2F.
# huggingface_hub's own parser is missing from its older versions, and takes `refs/heads/x` for the revision `refs`.
_REVISION = r"(?P<revision>refs/(?:pr|convert|heads|tags)/[^/]+|\w[^/]*)"
_REPO = r"(?:(?P<type>space|dataset)s/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_ADDRESS = re.compile(rf"(?i:hf)://{_REPO}(?:@{_REVISION})?(?:/(?P<name>.*))?")
_PAGE = re.compile(rf"{_REPO}(?:/(?P<view>resolve|blob|raw|tree)/{_REVISION}(?:/(?P<name>.+?))?)?/?")
_SITE = r"(?i:https?://(?:www\.)?(?:huggingface|hf)\.co)"


def is_address(text: str) -> bool:
    """Whether a text is an address rather than a path."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9]+://", text))


def download(address: str, formats: Sequence[Format]) -> list[Path]:
    """Downloads the models at an address, and the files that they refer to, into inferlap's cache.

    They are real files, not the links of the Hub's own cache, which runtimes refuse to follow.
    """
    match = _ADDRESS.fullmatch(_from_browser(address))
    if not match or ".." in Path(match["name"] or "").parts or (match["name"] or "").startswith("/"):
        raise ConfigError(f"Write {address} as {SCHEME}OWNER/REPO/FILE, or {SCHEME}OWNER/REPO@REVISION/FILE.")
    repository = _HubRepository(match["repo"], match["type"], match["revision"] and unquote(match["revision"]))
    name = match["name"]
    try:
        if not name:
            names = [_only_model(match[0], repository.files(), formats)]
        elif name.endswith("/") or glob.escape(name) != name or not Path(name).suffix:
            names = _matching(match[0], name, repository.files(), formats)
        else:
            names = [name]
        return [repository.fetch_model(each, formats) for each in names]
    except ConfigError:
        raise
    except Exception as error:  # The client raises those of whichever HTTP library its version uses.
        reason = " ".join(str(error).split("\n\n")[:2]).replace("\n", " ")
        raise ConfigError(
            f"Cannot download {address}: {reason} Check the name; a private model needs HF_TOKEN."
        ) from None


def _from_browser(address: str) -> str:
    """Rewrites the address of one of the Hub's pages or downloads in the form `hf://`."""
    if address.lower().startswith(SCHEME):
        return address
    mirror = re.escape(os.environ.get("HF_ENDPOINT", "").rstrip("/"))
    if not (site := re.match(rf"(?:{_SITE}|{mirror})/([^?#]*)", address)):
        raise ConfigError(f"inferlap downloads only from the Hugging Face Hub. Download {address}, and name the file.")
    if not (page := _PAGE.fullmatch(site[1])):
        return address
    repo = f"{page['type']}s/{page['repo']}" if page["type"] else page["repo"]
    revision = f"@{page['revision']}" if page["revision"] else ""
    name = unquote(page["name"] or "")
    return f"{SCHEME}{repo}{revision}/{name}{'/' if name and page['view'] == 'tree' else ''}"


class _HubRepository:
    """One revision of a repository on the Hub, and its folder in the cache."""

    def __init__(self, repo: str, type: str | None, revision: str | None) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        self._repo, self._type, self._revision = repo, type, revision
        self._folder = cache_folder(f"hub-{type}s" if type else "hub", repo, quote(revision or "main", safe=""))

    def files(self) -> list[str]:
        """The names of its files. Offline, only those that were downloaded before."""
        from huggingface_hub import list_repo_files
        from huggingface_hub.constants import HF_HUB_OFFLINE

        if HF_HUB_OFFLINE:
            found = glob.glob("**", root_dir=self._folder, recursive=True)  # noqa: PTH207 (it skips hidden files)
            return sorted(name for name in found if (self._folder / name).is_file())
        return sorted(list_repo_files(self._repo, repo_type=self._type, revision=self._revision))

    def fetch_model(self, name: str, formats: Sequence[Format]) -> Path:
        path = self._fetch(name)
        for companion in _companions(path, formats):
            self._fetch(posixpath.join(posixpath.dirname(name), companion))
        if any(path.name == each.marker for each in formats):
            for each in self.files():
                if Path(name).parent in Path(each).parents:
                    self._fetch(each)
        return path

    def _fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(self._repo, name, repo_type=self._type, revision=self._revision, local_dir=self._folder)
        return Path(path)


def _only_model(address: str, names: Sequence[str], formats: Sequence[Format]) -> str:
    """Chooses the file for an address that names only a repository, if just one can be meant."""
    found = _models(names, formats)
    # Exporters name the plain model `model`, and its quantised variants after it.
    found = [name for name in found if Path(name).stem == "model"] or found
    if len(found) != 1:
        raise ConfigError(f"Name one file or a glob, as in {address.rstrip('/')}/FILE. {_listing(found, names)}")
    return found[0]


def _matching(address: str, pattern: str, names: Sequence[str], formats: Sequence[Format]) -> list[str]:
    """The models that a glob matches, or that lie directly in a folder."""
    if pattern in names:
        return [pattern]
    inside = [name for name in names if Path(name).parent == Path(pattern)]
    matched = inside or [name for name in names if _matches(Path(name).parts, Path(pattern).parts)]
    if found := _models(matched, formats):
        return found
    raise ConfigError(f"No model matches {address}. {_listing(_models(names, formats), matched)}")


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path matches a glob as it would on disk, where only `**` goes into sub-folders."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _models(names: Sequence[str], formats: Sequence[Format]) -> list[str]:
    """The names that promise a model. Those whose content must decide count only if there are no others."""
    folders = {Path(name).parent for name in names if any(Path(name).name == each.marker for each in formats)}
    markers = {each.marker for each in formats}
    names = [name for name in names if Path(name).name in markers or folders.isdisjoint(Path(name).parents)]
    sure = (archives.BUNDLE_SUFFIX, *(suffix for each in formats if not each.confirm for suffix in each.suffixes))
    possible = (*archives.SUFFIXES, *(suffix for each in formats for suffix in each.suffixes))
    found = [name for name in names if name.lower().endswith(sure)]
    return found or [name for name in names if name.lower().endswith(possible)]


def _listing(models: Sequence[str], others: Sequence[str]) -> str:
    kinds = (kind.explain(name) for name in others if (kind := foreign.by_name(Path(name).name)))
    listed = ", ".join(models[:20]) or "none that an installed backend reads"
    return f"Its models: {listed}. {'' if models else next(kinds, '')}".rstrip()


def _companions(path: Path, formats: Sequence[Format]) -> list[str]:
    """The files that a model refers to, such as external weights, except those outside its own folder."""
    for each in formats:
        if each.companions and path.name.lower().endswith(each.suffixes):
            with suppress(ModelError):
                return [name for name in each.companions(path) if ".." not in name and not name.startswith("/")]
    return []
