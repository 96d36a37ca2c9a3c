"""Where image files come from: a folder or a zip archive, behind one interface."""

import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from road_task.data.formats import IMAGES, NOT_IMAGES, begins_like_an_image, extension
from road_task.errors import TaskError

MAX_FILE_BYTES = 64 * 2**20
MAX_ARCHIVE_BYTES = 64 * 2**30
MAX_FILES = 5_000_000
MAX_DEPTH = 32
READ_ERRORS = (TaskError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
"""What opening or reading a file raises if it is too large, damaged or encrypted."""

Parts = tuple[str, ...]
"""The path of a folder."""
Tree = dict[Parts, list[str]]
"""The names of the files in each folder."""


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return (name.startswith(".") and name != ".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def paths_in(tree: Tree, keep: Callable[[str], bool] = bool) -> list[str]:
    """The path of each file, or of those whose names are to `keep`."""
    return ["/".join((*at, name)) for at, names in tree.items() for name in names if keep(name)]


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TaskError(f"larger than the limit of {limit >> 20} MiB")


def _check_extent(root: str, files: int, depth: int) -> None:
    if files > MAX_FILES or depth > MAX_DEPTH:
        raise TaskError(
            f"{root} is past the limit of {MAX_FILES:,} files or {MAX_DEPTH} nested folders."
        )


class Source(ABC):
    """Files that are named by their path from `root`."""

    root: str

    @abstractmethod
    def files(self) -> Tree:
        """List all files but the clutter."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether there is such a file."""

    @abstractmethod
    def stamp(self, name: str) -> str:
        """Text that differs for another file, and for this one once it has changed."""

    @abstractmethod
    def open(self, name: str, limit: int = MAX_FILE_BYTES) -> IO[bytes]:
        """Open a file, if it is within the size limit."""

    def tree(self) -> Tree:
        """List the images."""
        return self.images(self.files())

    def images(self, files: Tree) -> Tree:
        """The `files` that look like images, by their extension or else by their header."""
        found = {at: [n for n in names if self._is_image(at, n)] for at, names in files.items()}
        return {parts: names for parts, names in found.items() if names}

    def _is_image(self, parts: Parts, name: str) -> bool:
        if (kind := extension(name)) in IMAGES or kind in NOT_IMAGES:
            return kind in IMAGES
        with suppress(*READ_ERRORS), self.open("/".join((*parts, name))) as file:
            return begins_like_an_image(file)
        return False


class Folder(Source):
    """Files under a folder."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.realpath(root)

    def files(self) -> Tree:
        """Links are followed, except back to a folder above."""
        tree: Tree = {}
        count = 0
        pending: list[tuple[Parts, tuple[str, ...]]] = [((), (self.root,))]
        while pending:
            parts, above = pending.pop()
            names = []
            with suppress(FileNotFoundError), os.scandir(above[-1]) as entries:  # just deleted
                for entry in entries:
                    if is_clutter(entry.name):
                        continue
                    if not entry.is_dir():
                        names.append(entry.name)
                    elif (real := os.path.realpath(entry.path)) not in above:
                        pending.append(((*parts, entry.name), (*above, real)))
            count += len(names)
            _check_extent(self.root, count, len(parts))
            if names:
                tree[parts] = names
        return tree

    def images_at(self, folder: str) -> list[str]:
        """The paths of the images in one folder, without those of its subfolders."""
        names = [name for name in os.listdir(Path(self.root, folder)) if not is_clutter(name)]
        return paths_in(self.images({(folder,) if folder else (): names}))

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.root, name))

    def stamp(self, name: str) -> str:
        path = name if name.startswith("/") else f"{self.root}/{name}"
        try:
            stat = os.stat(path)
        except OSError:
            return path  # Opening it fails too, and gives the reason.
        return f"{path}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"

    def open(self, name: str, limit: int = MAX_FILE_BYTES) -> IO[bytes]:
        path = Path(self.root, name)
        _check_size(path.stat().st_size, limit)
        if not path.is_file():
            raise TaskError("not a regular file")
        return path.open("rb")


class Archive(Source):
    """Files in a zip archive, which is read in place."""

    def __init__(self, path: Path) -> None:
        self.root = os.path.realpath(path)
        stat = path.stat()
        self._version = f"{self.root}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"
        self._check_bytes(stat.st_size)
        try:
            # macOS writes UTF-8 names without the flag that says so.
            self._zip = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except zipfile.BadZipFile as error:
            raise TaskError(f"{path} is not a whole zip archive: {error}.") from None
        except UnicodeDecodeError:
            raise TaskError(
                f"{path} has file names that are not UTF-8. Unpack it and pass the folder."
            ) from None
        self._check_bytes(sum(member.file_size for member in self._zip.infolist()))
        # PowerShell separates folders with backslashes.
        self._members = {m.filename.replace("\\", "/"): m for m in self._zip.infolist()}

    def _check_bytes(self, size: int) -> None:
        if size > MAX_ARCHIVE_BYTES:
            raise TaskError(
                f"{self.root} holds more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB. "
                "Unpack it and pass the folder."
            )

    def files(self) -> Tree:
        folders = defaultdict(list)
        for member in self._members:
            folder, _, name = member.rpartition("/")
            if name and not is_clutter(name):
                folders[tuple(folder.split("/")) if folder else ()].append(name)
        tree = {parts: names for parts, names in folders.items() if not any(map(is_clutter, parts))}
        _check_extent(self.root, sum(map(len, tree.values())), max(map(len, tree), default=0))
        return tree

    def has(self, name: str) -> bool:
        return name in self._members

    def stamp(self, name: str) -> str:
        return f"{self._version}\0{name}"

    def open(self, name: str, limit: int = MAX_FILE_BYTES) -> IO[bytes]:
        _check_size(self._members[name].file_size, limit)  # `zipfile` stops at the declared size
        return self._zip.open(self._members[name])


def open_source(path: Path) -> Source:
    """The folder or zip archive at `path`."""
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise TaskError(f"{path} does not exist.")
    if path.suffix.lower() == ".zip":
        return Archive(path)
    raise TaskError(f"{path} is not a folder, a .zip archive or a .csv file of labels.")
