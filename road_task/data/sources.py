"""Where image files come from: a folder or a zip archive, behind one interface."""

import os
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

from road_task.errors import TaskError

EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_FILE_BYTES = 64 * 2**20
MAX_ARCHIVE_BYTES = 64 * 2**30
MAX_FILES = 5_000_000
MAX_DEPTH = 32

Tree = dict[tuple[str, ...], list[str]]
"""The names of the image files in each folder, which is given by the parts of its path."""


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return (name.startswith(".") and name != ".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TaskError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")


def _check_extent(root: str, files: int, depth: int) -> None:
    if files > MAX_FILES or depth > MAX_DEPTH:
        raise TaskError(
            f"{root} is past the limit of {MAX_FILES:,} images or {MAX_DEPTH} nested folders."
        )


class Folder:
    """Files under a folder, named by their path from it."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.realpath(root)

    def tree(self) -> Tree:
        """List the images. Links are followed, except back to a folder above."""
        tree: Tree = {}
        count = 0
        pending: list[tuple[tuple[str, ...], tuple[str, ...]]] = [((), (self.root,))]
        while pending:
            parts, above = pending.pop()
            images = []
            with suppress(FileNotFoundError), os.scandir(above[-1]) as entries:  # just deleted
                for entry in entries:
                    if is_clutter(entry.name):
                        continue
                    if not entry.is_dir():
                        if _is_image(entry.name):
                            images.append(entry.name)
                    elif (real := os.path.realpath(entry.path)) not in above:
                        pending.append(((*parts, entry.name), (*above, real)))
            count += len(images)
            _check_extent(self.root, count, len(parts))
            if images:
                tree[parts] = images
        return tree

    def stamp(self, name: str) -> str:
        """Text that differs for another file, and for this one once it has changed."""
        path = name if name.startswith("/") else f"{self.root}/{name}"
        try:
            stat = os.stat(path)
        except OSError:
            return path  # Opening it fails too, and gives the reason.
        return f"{path}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"

    def open(self, name: str) -> IO[bytes]:
        """Open an image, if it is within the size limit."""
        path = Path(self.root, name)
        _check_size(path.stat().st_size)
        if not path.is_file():
            raise TaskError("not a regular file")
        return path.open("rb")


class Archive:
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

    def tree(self) -> Tree:
        """List the images."""
        folders = defaultdict(list)
        for member in self._members:
            folder, _, name = member.rpartition("/")
            if _is_image(name) and not is_clutter(name):
                folders[tuple(folder.split("/")) if folder else ()].append(name)
        tree = {parts: names for parts, names in folders.items() if not any(map(is_clutter, parts))}
        _check_extent(self.root, sum(map(len, tree.values())), max(map(len, tree), default=0))
        return tree

    def stamp(self, name: str) -> str:
        """Text that differs for another file, and for this one once the archive has changed."""
        return f"{self._version}\0{name}"

    def open(self, name: str) -> IO[bytes]:
        """Open an image, if it is within the size limit. `zipfile` stops at the declared size."""
        _check_size(self._members[name].file_size)
        return self._zip.open(self._members[name])


Source = Folder | Archive


def open_source(path: Path) -> Source:
    """The folder or zip archive at `path`."""
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise TaskError(f"{path} does not exist.")
    if path.suffix.lower() == ".zip":
        return Archive(path)
    raise TaskError(f"{path} is not a folder, a .zip archive or a .csv file of labels.")
