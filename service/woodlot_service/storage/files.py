"""Stores datasets' files in a local folder, or in any file system that pyarrow opens by URL."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from woodlot_service.errors import StartupError
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.disk import check_room, locked, sync

_CREDENTIALS = re.compile(r"://\S*@")
_PROBE_FOLDER = "probes"


class FileStorage:
    """Files addressed by a folder and a name, under the root that the settings give."""

    def __init__(self, settings: Settings) -> None:
        self._location = location = settings.storage_url or str(settings.folder("storage"))
        with _as_startup_error():
            if "://" in location:
                filesystem, root = fs.FileSystem.from_uri(location)
            else:
                filesystem = fs.LocalFileSystem()
                root = Path(location).expanduser().absolute().as_posix()
            # S3 needs no folders, and creating one requires rights on the whole bucket.
            self._has_folders = filesystem.type_name != "s3"
            if self._has_folders:
                filesystem.create_dir(root)
        self._root, self._filesystem = root, filesystem
        self._files = fs.SubTreeFileSystem(root, filesystem)
        self._data_dir = settings.folder()

    def prepare(self) -> None:
        """Check a remote store at start-up.

        A local disk is not checked. The service must start on a full disk so that data can be
        deleted.
        """
        with _as_startup_error():
            if "allow_bucket_creation" in self._location:
                self._filesystem.create_dir(self._root)
            if not self._has_folders:
                self.check(writes=True)

    def check(self, *, writes: bool = False) -> None:
        """Raise OSError unless the storage works. A remote store is written only with `writes`."""
        if folder := self.local_path("", ""):
            check_room(folder)
        elif writes:
            with self.create(_PROBE_FOLDER, "last"):
                pass
        else:
            self.names_in(_PROBE_FOLDER)

    @contextmanager
    def create(self, folder: str, name: str) -> Iterator[pa.NativeFile]:
        """Open a new file for writing. It is durable once the block has ended."""
        if self._has_folders:
            self._files.create_dir(folder)
        with self._files.open_output_stream(f"{folder}/{name}", compression=None) as sink:
            yield sink
        self._sync(folder, name)

    def add(self, folder: str, name: str, path: Path) -> None:
        """Store an existing file, by a hard link if it is on the same volume, else by a copy."""
        if self._link(path, folder, name):
            self._sync(folder, name)
            return
        with path.open("rb") as source, self.create(folder, name) as sink:
            shutil.copyfileobj(source, sink, MEGABYTE)

    def _link(self, path: Path, folder: str, name: str) -> bool:
        if (target := self.local_path(folder, name)) is not None:
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                path.chmod(target.parent.stat().st_mode & 0o666)
                target.hardlink_to(path)
                return True
        return False

    def _sync(self, folder: str, name: str) -> None:
        """Flush a local file and its parent folders, which may be new too."""
        if file := self.local_path(folder, name):
            sync(file, *file.parents[: len(Path(folder, name).parts)])

    def local_path(self, folder: str, name: str) -> Path | None:
        """The file's path, or None if the storage is remote."""
        return Path(self._root, folder, name) if self._filesystem.type_name == "local" else None

    def open(self, folder: str, name: str) -> pa.NativeFile:
        return self._files.open_input_file(f"{folder}/{name}")

    def locate(self, folder: str, name: str) -> tuple[str, Any]:
        """The file's path and file system, which another machine can also open."""
        return f"{self._root}/{folder}/{name}", self._filesystem

    def names_in(self, folder: str) -> list[str]:
        entries = self._files.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def delete(self, folder: str) -> None:
        """Delete a folder. Raises BlockingIOError while a backup is running."""
        with locked(self._data_dir, shared=True, wait=False), suppress(FileNotFoundError):
            self._files.delete_dir(folder)

    def blocking_deletions(self) -> AbstractContextManager[None]:
        """Make every deletion on this host fail until the block ends. A sweep retries them."""
        return locked(self._data_dir)


@contextmanager
def _as_startup_error() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = _CREDENTIALS.sub("://***@", str(error))
        raise StartupError(f"WOODLOT_STORAGE_URL cannot be used: {cause}") from None
