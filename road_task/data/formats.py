"""Which files are images."""

from typing import IO

from PIL import Image

Image.init()
# Pillow only recognises these, or hands them to another program, which a data set must not start.
_REFUSED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
FORMATS = tuple(name for name in Image.ID if name not in _REFUSED)
_READABLE = {ext[1:] for ext, name in Image.registered_extensions().items() if name in FORMATS}
UNREADABLE = frozenset(
    {"heic", "heif", "hif", "jxl", "jxr", "svg", "eps", "wmf", "emf", "exr", "hdr", "dcm", "xcf"}
    | {"raw", "dng", "arw", "cr2", "cr3", "crw", "nef", "nrw", "orf", "pef", "raf", "rw2", "srw"}
)
"""Extensions of images that Pillow has no reader for. They are tried, and named when that fails."""
IMAGES = frozenset(_READABLE | UNREADABLE)
ARCHIVES = frozenset({"zip", "tar", "tgz", "gz", "bz2", "xz", "7z", "rar"})
LABEL_FILES = frozenset({"csv", "tsv"})
NOT_IMAGES = frozenset({"txt", "json", "xml", "yaml", "md", "npy", "db"}) | ARCHIVES | LABEL_FILES
"""Extensions that are common beside images. A file of any other is judged by its content."""
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif")


def extension(name: str) -> str:
    """The last extension of a file name, in lower case and without the dot."""
    return name.rpartition(".")[2].lower() if "." in name else ""


def begins_like_an_image(file: IO[bytes]) -> bool:
    """Whether the header of a file is an image's."""
    if file.read(11)[4:] in _HEIF_BRANDS:
        return True
    try:
        Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        return True
    except Exception:  # Readers raise many types for files that are not theirs.
        return False
    return True
