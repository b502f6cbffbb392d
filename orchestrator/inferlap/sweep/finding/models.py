"""Resolves what a user calls a model to its files, their format and their hash."""

import glob
import os
import tempfile
from difflib import get_close_matches
from pathlib import Path

from inferlap import __version__, plugins
from inferlap.cache import cache_folder
from inferlap.errors import ConfigError, ModelError, Unsupported, naming, nearest
from inferlap.graph import ONNX, TFLITE, Format
from inferlap.job import Model
from inferlap.sweep.finding import hub
from inferlap.sweep.finding.bundles import bundle
from inferlap.sweep.syntax.documents import Origin

BUILTINS = ("mlp", "mobilenet_v1")

_HEAD_BYTES = 256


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
    """The models that a file, folder, glob, `hf://` address or built-in name stands for."""
    if text.lower() in BUILTINS:
        return [builtin(text.lower(), TFLITE)]
    if text.lower().startswith(hub.SCHEME):
        return [_load(hub.download(text, formats()))]
    path = Origin("", Path.cwd()).path(text)
    if not os.path.lexists(path):
        return [_load(each) for each in _matches(path)]
    if not path.is_dir() or looks_like_model(path):
        return [_load(path)]
    if found := [each for each in sorted(path.iterdir()) if not each.name.startswith(".") and looks_like_model(each)]:
        return [_load(each) for each in found]
    raise ConfigError(f"The folder {path} holds no model ({_kinds()}). To search its sub-folders, give '{path}/**/*'.")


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
    return any(path.name.lower().endswith(each.suffixes) for each in formats()) or (
        path.is_file() and _has_magic(TFLITE, _head(path))
    )


def _matches(pattern: Path) -> list[Path]:
    # The folders that exist are no part of the pattern, whatever brackets their names hold.
    root = next(each for each in pattern.parents if os.path.lexists(each))
    rest = str(pattern.relative_to(root))
    if glob.escape(rest) == rest or not root.is_dir():
        raise _not_found(pattern, root)
    found = [root / each for each in sorted(glob.glob(rest, root_dir=root, recursive=True))]  # noqa: PTH207
    folders = {each for each in found if each.is_dir() and looks_like_model(each)}
    if models := [each for each in found if looks_like_model(each) and folders.isdisjoint(each.parents)]:
        return models
    raise ConfigError(f"No model ({_kinds()}) matches {pattern}.")


def _not_found(path: Path, root: Path) -> ConfigError:
    missing = path.relative_to(root).parts[0]
    beside = [each.name for each in root.glob("*")] + list(BUILTINS)
    close = get_close_matches(missing.lower(), map(str.lower, beside), n=1)
    advice = (
        nearest(missing, beside) if close else f"Give a path, {hub.SCHEME}OWNER/REPO/FILE, {' or '.join(BUILTINS)}."
    )
    unset = " A variable in it is not set." if "$" in str(path) else ""
    return ConfigError(f"There is no model {path}: no such file or folder.{unset} {advice}")


def _load(path: Path) -> Model:
    if any(path.name == each.marker for each in formats()):
        path = path.parent
    format = _recognise(path)
    found = bundle(path, _companions(path, format))
    for name in found.files:
        _refuse_pointer(found.root / name)
    return Model(os.fsencode(path.name).decode(errors="replace"), format.name, found)


def _recognise(path: Path) -> Format:
    if path.is_dir():
        return next(each for each in formats() if each.marker and (path / each.marker).is_file())
    if not path.is_file():
        raise ConfigError(f"{path} is a broken link, or not a regular file.")
    _refuse_pointer(path)
    if not (head := _head(path)):
        raise ConfigError(f"{path} is empty. Export or download it again.")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ConfigError(f"{path} is a web page, not a model. Download the raw file.")
    by_suffix = [each for each in formats() if path.name.lower().endswith(each.suffixes)]
    by_magic = [each for each in formats() if _has_magic(each, head)]
    if fitting := [each for each in by_magic if each in by_suffix] or by_magic or [f for f in by_suffix if not f.magic]:
        return fitting[0]
    if by_suffix:
        raise ConfigError(
            f"{path} is not {by_suffix[0].title}: it does not start like one. Export or download it again."
        )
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


def _refuse_pointer(path: Path) -> None:
    if _head(path).startswith(b"version https://git-lfs"):
        raise ConfigError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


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
