"""Where datasets' files live: a local folder, or any file system that pyarrow opens by URL."""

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
_PROBES = "probes"


class FileStorage:
    def __init__(self, settings: Settings) -> None:
        self._location = location = settings.storage_url or str(settings.folder("storage"))
        with _as_startup_error():
            if "://" in location:
                filesystem, root = fs.FileSystem.from_uri(location)
            else:
                filesystem = fs.LocalFileSystem()
                root = Path(location).expanduser().absolute().as_posix()
            # S3 needs no folders, and making one asks for rights on the whole bucket.
            self._has_folders = filesystem.type_name != "s3"
            if self._has_folders:
                filesystem.create_dir(root)
        self._root, self._filesystem = root, filesystem
        self._files = fs.SubTreeFileSystem(root, filesystem)
        self._data_dir = settings.folder()

    def prepare(self) -> None:
        """At start-up. A full disk is no reason not to start, since deleting is the way out."""
        with _as_startup_error():
            if "allow_bucket_creation" in self._location:
                self._filesystem.create_dir(self._root)
            if not self._has_folders:
                self.check(writes=True)

    def check(self, *, writes: bool = False) -> None:
        """Raises OSError unless it works. A remote store is written to only with `writes`."""
        if folder := self.local_path("", ""):
            check_room(folder)
        elif writes:
            with self.create(_PROBES, "last"):
                pass
        else:
            self.names_in(_PROBES)

    @contextmanager
    def create(self, folder: str, name: str) -> Iterator[pa.NativeFile]:
        """The file is durable once the block has ended."""
        if self._has_folders:
            self._files.create_dir(folder)
        with self._files.open_output_stream(f"{folder}/{name}", compression=None) as sink:
            yield sink
        self._sync(folder, name)

    def add(self, folder: str, name: str, path: Path) -> None:
        """Store a finished file. On the same volume that takes a link, and no copy."""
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
        """With the folders that lead to it, which may be new too."""
        if file := self.local_path(folder, name):
            sync(file, *file.parents[: len(Path(folder, name).parts)])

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


@contextmanager
def _as_startup_error() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = _CREDENTIALS.sub("://***@", str(error))
        raise StartupError(f"WOODLOT_STORAGE_URL cannot be used: {cause}") from None
