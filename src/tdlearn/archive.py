"""Policy and checkpoint files: safetensors arrays, with a JSON header and a checksum."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tdlearn import migrations
from tdlearn.errors import FileError, suggestion
from tdlearn.files import replacing

PIECE_BYTES = 2**25


@dataclass(frozen=True)
class OnDisk:
    """A large array, which is read a piece at a time so that it is never in memory twice."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def pieces(self) -> Iterator[np.ndarray]:
        """Consecutive rows."""
        row = math.prod(self.shape[1:])
        rows = max(1, PIECE_BYTES // (row * self.dtype.itemsize))
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.shape[0], rows):
                count = min(rows, self.shape[0] - start)
                yield np.fromfile(file, self.dtype, count * row).reshape(count, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        whole = np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset)
        return whole.reshape(self.shape)


@dataclass(frozen=True)
class Format:
    noun: str
    metadata_key: str
    version: int

    def write(self, path: Path, header: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
        # safetensors writes an array's memory as it lies, whatever the strides.
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        header = {"format_version": self.version} | header
        header["sha256"] = _digest(header, tensors)
        metadata = {self.metadata_key: json.dumps(header, allow_nan=False)}
        with replacing(path) as aside:
            try:
                safetensors.numpy.save_file(tensors, aside, metadata)
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from error

    def read(self, path: Path, lazily: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """`lazily` leaves large arrays `OnDisk`."""
        if not path.is_file():
            nearby = (other.name for other in path.parent.glob("*.safetensors"))
            raise FileError(
                f"There is no {self.noun} file at {path}.{suggestion(path.name, nearby)}"
            )
        try:
            with safetensors.safe_open(path, framework="numpy") as opened:
                header = self._header(path, opened.metadata() or {})
                large = _large_arrays(path, opened) if lazily else {}
                names = opened.offset_keys()
                tensors = {name: large.get(name) or opened.get_tensor(name) for name in names}
            if header.pop("sha256") != _digest(header, tensors):
                raise ValueError("its contents do not match their checksum")
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise self.damaged(path, error) from error
        return header, tensors

    def damaged(self, path: Path, cause: Exception) -> FileError:
        return FileError(
            f"{path} is damaged, or is not a tdlearn {self.noun} ({cause}). "
            f"Copy it again from where it was saved, or save the {self.noun} again."
        )

    def _header(self, path: Path, metadata: dict[str, str]) -> dict[str, Any]:
        if self.metadata_key not in metadata:
            raise FileError(f"{path} is a safetensors file, but not a tdlearn {self.noun}.")
        header: dict[str, Any] = json.loads(metadata[self.metadata_key])
        if header["format_version"] > self.version:
            raise FileError(
                f"{path} has format version {header['format_version']}, and this tdlearn "
                f"reads up to version {self.version}. Upgrade tdlearn to load it."
            )
        return header


POLICY = Format("policy", "tdlearn", migrations.POLICY_VERSION)
CHECKPOINT = Format("checkpoint", "tdlearn-checkpoint", migrations.CHECKPOINT_VERSION)


def _large_arrays(path: Path, opened: Any) -> dict[str, OnDisk]:
    """safetensors maps what it reads, which would count as a second copy in memory."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        index = json.loads(file.read(length))
    large = {}
    for name in opened.offset_keys():
        start, end = index[name]["data_offsets"]
        if end - start > PIECE_BYTES:
            dtype = opened.get_slice(name)[:1].dtype
            large[name] = OnDisk(path, 8 + length + start, tuple(index[name]["shape"]), dtype)
    return large


def _digest(header: dict[str, Any], tensors: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        for piece in tensor.pieces() if isinstance(tensor, OnDisk) else [tensor]:
            digest.update(piece.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
