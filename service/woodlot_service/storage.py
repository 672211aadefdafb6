"""Where datasets' files live: a local folder, or any file system that pyarrow opens by URL."""

import re
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from woodlot_service.errors import StartupError
from woodlot_service.locks import locked
from woodlot_service.settings import MEGABYTE, Settings

_CREDENTIALS = re.compile(r"://\S*@")


class Storage:
    def __init__(self, settings: Settings) -> None:
        location = settings.storage_url or str(settings.folder("storage"))
        try:
            if "://" in location:
                filesystem, root = fs.FileSystem.from_uri(location)
            else:
                filesystem = fs.LocalFileSystem()
                root = Path(location).expanduser().absolute().as_posix()
            filesystem.create_dir(root)
        except (pa.ArrowException, OSError) as error:
            cause = _CREDENTIALS.sub("://***@", str(error))
            raise StartupError(f"WOODLOT_STORAGE_URL cannot be used: {cause}") from None
        self._root, self._filesystem = root, filesystem
        self._files = fs.SubTreeFileSystem(root, filesystem)
        self._data_dir = settings.folder()

    def create(self, folder: str, name: str) -> pa.NativeFile:
        self._files.create_dir(folder)
        return self._files.open_output_stream(f"{folder}/{name}", compression=None)

    def add(self, folder: str, name: str, path: Path) -> None:
        """Store a finished file. On the same volume that takes a link, and no copy."""
        if (target := self.local_path(folder, name)) is not None:
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                path.chmod(target.parent.stat().st_mode & 0o666)
                target.hardlink_to(path)
                return
        with path.open("rb") as source, self.create(folder, name) as sink:
            shutil.copyfileobj(source, sink, MEGABYTE)

    def local_path(self, folder: str, name: str) -> Path | None:
        return Path(self._root, folder, name) if self._filesystem.type_name == "local" else None

    def open(self, folder: str, name: str) -> pa.NativeFile:
        return self._files.open_input_file(f"{folder}/{name}")

    def locate(self, folder: str, name: str) -> tuple[str, Any]:
        """A path and its file system, which another machine can open too."""
        return f"{self._root}/{folder}/{name}", self._filesystem

    def names_in(self, folder: str) -> list[str]:
        entries = self._files.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def delete(self, folder: str) -> None:
        """Raises BlockingIOError while a backup is keeping the files."""
        with locked(self._data_dir, shared=True, wait=False), suppress(FileNotFoundError):
            self._files.delete_dir(folder)

    def keeping_files(self) -> AbstractContextManager[None]:
        """Put off every deletion on this host until the block ends."""
        return locked(self._data_dir)
