"""Reads a picture, a recording or arrays from a file. Each library is imported only for its own kind of file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferlap.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
RECORDINGS = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

Arrays = dict[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Picture:
    image: "Image"


@dataclass(frozen=True)
class Recording:
    samples: "NDArray[Any]"
    """Between -1 and 1, with a row for each moment and a column for each channel."""


Content = Picture | Recording | Arrays


def read(path: Path) -> Content:
    """A file's content, by its suffix. Raises `ModelError` if it cannot be decoded."""
    kind, reader = _READERS[path.suffix.lower()]
    try:
        return reader(path)
    except Exception as error:  # Each library has many classes of error for a damaged file.
        reason = str(error).replace(str(path), path.name).rstrip(".")
        raise ModelError(f"{path.name} cannot be read as {kind}: {reason}.") from None


def _picture(path: Path) -> Content:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        return Picture(ImageOps.exif_transpose(image))


def _recording(path: Path) -> Content:
    import soundfile

    return Recording(soundfile.read(path, dtype="float32", always_2d=True)[0])


def _tensor(path: Path) -> Content:
    import onnx

    tensor = onnx.load_tensor(path, "protobuf")
    return {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent))}


def _arrays(path: Path) -> Content:
    import numpy as np

    with path.open("rb") as file:
        loaded = np.load(file)
        return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


_READERS = {
    **dict.fromkeys(PICTURES, ("a picture", _picture)),
    **dict.fromkeys(RECORDINGS, ("a recording", _recording)),
    **dict.fromkeys((".npy", ".npz"), ("numpy arrays", _arrays)),
    ".pb": ("an ONNX TensorProto", _tensor),
}
SUFFIXES = tuple(_READERS)
