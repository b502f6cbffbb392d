"""Resolves what a user calls a model to its files, their format and their hash."""

import glob
import os
import tempfile
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from inferlap import __version__, plugins
from inferlap.cache import cache_folder
from inferlap.errors import ConfigError, ModelError, Unsupported, naming, nearest
from inferlap.graph import ONNX, TFLITE, Format
from inferlap.job import Model
from inferlap.sweep.finding import archives, foreign, hub
from inferlap.sweep.finding.bundles import bundle
from inferlap.sweep.syntax.documents import Origin

BUILTINS = ("mlp", "mobilenet_v1")

_HEAD_BYTES = 1024


def formats() -> list[Format]:
    """The model formats that inferlap or an installed backend knows."""
    found = (TFLITE, ONNX, *(each for backend in plugins.backends().values() for each in backend.formats))
    return list({each.name: each for each in found}.values())


def format_named(name: str) -> Format:
    known = {each.name: each for each in formats()}
    if name not in known:
        raise Unsupported(f"No installed backend reads the format {name}. {nearest(name, known)}")
    return known[name]


def resolve(text: str) -> list[Model]:
    """The models that a file, folder, archive, glob, address or built-in name stands for."""
    if text.lower() in BUILTINS:
        return [builtin(text.lower(), TFLITE)]
    if hub.is_address(text):
        return [model for each in hub.download(text, formats()) for model in _in_file(each)]
    path = Origin("", Path.cwd()).path(text)
    if not os.path.lexists(path):
        return _matching(path)
    if not path.is_dir() or looks_like_model(path):
        return _in_file(path)
    problem = f"The folder {path} holds no model ({_kinds()}). To search its sub-folders, give '{path}/**/*'."
    return _among([path, *_glob(path, "*")], problem)


def builtin(name: str, format: Format) -> Model:
    """Returns a built-in model in a format. It is written to the cache on first use."""
    assert format.write_builtin, format.name
    path = cache_folder("builtin", __version__, format.name) / (name + "".join(format.suffixes[:1]))
    if not path.exists():
        with naming(path), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            format.write_builtin(name, Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return Model(name, format.name, bundle(path))


def looks_like_model(path: Path) -> bool:
    """Whether a path seems to be a model, by its suffix, its first bytes, or a marker file in a folder."""
    if path.is_dir():
        return any(each.marker and (path / each.marker).is_file() for each in formats())
    if by_suffix := [each for each in formats() if path.name.lower().endswith(each.suffixes)]:
        return any(_is_confirmed(each, path) for each in by_suffix)
    return path.is_file() and _has_magic(TFLITE, _head(path))


def _matching(pattern: Path) -> list[Model]:
    # The folders that exist are no part of the pattern, whatever brackets their names hold.
    root = next(each for each in pattern.parents if os.path.lexists(each))
    rest = str(pattern.relative_to(root))
    if archives.is_archive(root):
        return resolve(str(archives.unpacked(root) / rest))
    if glob.escape(rest) == rest or not root.is_dir():
        raise _not_found(pattern, root)
    found = _glob(root, rest)
    if found and all(each.name.lower().endswith(archives.SUFFIXES) for each in found):
        return [model for each in found for model in _in_file(each)]
    return _among(found, f"No model ({_kinds()}) matches {pattern}.")


def _glob(root: Path, pattern: str) -> list[Path]:
    return [root / each for each in sorted(glob.glob(pattern, root_dir=root, recursive=True))]  # noqa: PTH207


def _among(paths: Sequence[Path], problem: str) -> list[Model]:
    """The models among other files. If there are none, the error also explains the first file of a known kind."""
    found = [each for each in paths if looks_like_model(each) or _is_bundle(each)]
    folders = {each for each in found if each.is_dir()}
    if found:
        return [model for each in found if folders.isdisjoint(each.parents) for model in _in_file(each)]
    kinds = (kind.explain(each.name) for each in paths if (kind := _foreign_kind(each)))
    raise ConfigError(f"{problem} {next(kinds, '')}".rstrip())


def _is_bundle(path: Path) -> bool:
    return path.suffix.lower() == archives.BUNDLE_SUFFIX and archives.is_archive(path)


def _foreign_kind(path: Path) -> foreign.ForeignKind | None:
    if path.name.lower().endswith(archives.SUFFIXES):
        return foreign.ARCHIVE if path.is_file() else None
    return (foreign.by_content(path, _head(path)) if path.is_file() else None) or foreign.by_name(path.name)


def _not_found(path: Path, root: Path) -> ConfigError:
    missing = path.relative_to(root).parts[0]
    beside = [each.name for each in root.glob("*")] + list(BUILTINS)
    close = get_close_matches(missing.lower(), map(str.lower, beside), n=1)
    advice = (
        nearest(missing, beside) if close else f"Give a path, {hub.SCHEME}OWNER/REPO/FILE, {' or '.join(BUILTINS)}."
    )
    unset = " A variable in it is not set." if "$" in str(path) else ""
    return ConfigError(f"There is no model {path}: no such file or folder.{unset} {advice}")


def _in_file(path: Path) -> list[Model]:
    """The model that a file or a model's folder is, or all the models in an archive."""
    if any(path.name == each.marker for each in formats()):
        path = path.parent
    if not (format := _recognise(path)):
        folder = archives.unpacked(path)
        return _among([folder, *_glob(folder, "**/*")], f"The archive {path} holds no model ({_kinds()}).")
    found = bundle(path, _companions(path, format))
    for each in (found.root / name for name in found.files):
        if foreign.by_content(each, _head(each)) is foreign.LFS_POINTER:
            raise ConfigError(foreign.LFS_POINTER.explain(each))
    return [Model(os.fsencode(path.name).decode(errors="replace"), format.name, found)]


def _recognise(path: Path) -> Format | None:
    """A model's format, or None for an archive. The content outranks the name."""
    if path.is_dir():
        return next(each for each in formats() if each.marker and (path / each.marker).is_file())
    if not path.is_file():
        raise ConfigError(f"{path} is a broken link, or not a regular file.")
    if not (head := _head(path)):
        raise ConfigError(f"{path} is empty. Export or download it again.")
    by_suffix = [each for each in formats() if path.name.lower().endswith(each.suffixes)]
    by_magic = [each for each in formats() if _has_magic(each, head) and _is_confirmed(each, path)]
    if by_magic:
        return next((each for each in by_magic if each in by_suffix), by_magic[0])
    kind = foreign.by_content(path, head)
    if not kind and (fitting := [each for each in by_suffix if not each.magic and _is_confirmed(each, path)]):
        return fitting[0]
    kind = kind or foreign.by_name(path.name)
    if (not kind or kind.may_be_tar) and archives.is_archive(path):
        return None
    if kind:
        raise ConfigError(kind.explain(path))
    if by_suffix:
        raise ConfigError(
            f"{path} is not {by_suffix[0].title}: it does not start like one. Export or download it again."
        )
    if path.name.lower().endswith(archives.SUFFIXES):
        raise ConfigError(f"{path} is cut short, or is no zip or tar file. Download it again.")
    raise ConfigError(f"{path} is in no format that an installed backend reads ({_kinds()}).")


def _companions(path: Path, format: Format) -> list[str]:
    try:
        names = [os.path.normpath(name) for name in format.companions(path)] if format.companions else []
    except ModelError:
        return []  # The runtime refuses such a file too, and its case gets a row that says so.
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ConfigError(f"{path} refers to {name}, outside its own folder. Export it with its data beside it.")
        if "\0" in name or not os.path.isfile(path.parent / name):  # noqa: PTH113 (Path's raises for a long name)
            raise ConfigError(f"{path} keeps its weights in {name}, which is missing. Put that file beside it.")
    return names


def _is_confirmed(format: Format, path: Path) -> bool:
    try:
        return not format.confirm or (path.is_file() and format.confirm(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def _has_magic(format: Format, head: bytes) -> bool:
    return format.magic is not None and head[format.magic[0] :].startswith(format.magic[1])


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def _kinds() -> str:
    return ", ".join(kind for each in formats() for kind in (*each.suffixes, each.marker) if kind)
