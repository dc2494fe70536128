"""The container of a saved fit: a NumPy .npz archive with a JSON member."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.saving.labels import Json

FORMAT_NAME = "hdcvx.predictor"
FORMAT_VERSION = 1
METADATA_MEMBER = "metadata.json"
_ZIP_SIGNATURE = b"PK"

type PathLike = str | os.PathLike[str]


def write_archive(
    path: PathLike, metadata: Mapping[str, Json], arrays: Mapping[str, Array]
) -> None:
    """Write a temporary file beside `path` and rename it, so that no reader sees part of one."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"path is in {str(target.parent)!r}, which is not a directory")
    if target.exists() and not target.is_file():
        raise ValueError(f"path is {str(target)!r}, which is not a regular file; pass a file name")
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                with archive.open(METADATA_MEMBER, "w") as member:
                    member.write(json.dumps(header | dict(metadata), allow_nan=False).encode())
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def make_damage_error(path: PathLike, error: Exception) -> ValueError:
    """The error for a file of this format whose content is invalid."""
    return ValueError(
        f"{os.fspath(path)!r} is damaged ({type(error).__name__}: {error}); "
        "copy it again, or save the fit again"
    )


def read_archive(path: PathLike) -> tuple[Json, dict[str, Array]]:
    """The metadata and arrays of a file whose format, version and checksums are valid."""
    with Path(path).open("rb") as file:
        is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
        try:
            metadata, arrays = _read_members(zipfile.ZipFile(file)) if is_zip else (None, {})
        except Exception as error:  # Each decompressor has its own exception type.
            raise make_damage_error(path, error) from error
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT_NAME:
        raise ValueError(f"{os.fspath(path)!r} is not a saved fit; pass a file from fit.save(path)")
    version = metadata.get("version")
    if type(version) is not int or version < 1:
        raise make_damage_error(path, ValueError(f"version is {version!r}"))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {version}, and this hdcvx reads up to version "
            f"{FORMAT_VERSION}; upgrade hdcvx"
        )
    return metadata, arrays


def _read_members(archive: zipfile.ZipFile) -> tuple[Json, dict[str, Array]]:
    """The arrays are read only if the metadata states this format and version."""
    if METADATA_MEMBER not in archive.namelist():
        return None, {}
    metadata = json.loads(archive.read(METADATA_MEMBER))
    header = (metadata.get("format"), metadata.get("version")) if type(metadata) is dict else None
    if header != (FORMAT_NAME, FORMAT_VERSION):
        return metadata, {}
    # `read` verifies a member's CRC before NumPy parses any of it.
    return metadata, {
        name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        for name in archive.namelist()
        if name != METADATA_MEMBER
    }
