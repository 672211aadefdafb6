"""Where datasets' files live: a local folder, or any file system that pyarrow opens by URL."""

import contextlib
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from woodlot_service.errors import StartupError
from woodlot_service.settings import Settings


class Storage:
    def __init__(self, settings: Settings) -> None:
        location = settings.storage_url or str(settings.folder("storage"))
        try:
            if "://" in location:
                filesystem, root = fs.FileSystem.from_uri(location)
            else:
                filesystem, root = fs.LocalFileSystem(), Path(location).absolute().as_posix()
            filesystem.create_dir(root)
        except (pa.ArrowException, OSError) as error:
            raise StartupError(f"WOODLOT_STORAGE_URL cannot be used: {error}") from error
        self._files = fs.SubTreeFileSystem(root, filesystem)

    def create(self, folder: str, name: str) -> pa.NativeFile:
        self._files.create_dir(folder)
        return self._files.open_output_stream(f"{folder}/{name}", compression=None)

    def open(self, folder: str, name: str) -> pa.NativeFile:
        return self._files.open_input_file(f"{folder}/{name}")

    def delete(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.delete_dir(folder)
