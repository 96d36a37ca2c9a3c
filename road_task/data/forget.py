"""Removing from the cache what it holds of deleted images."""

from contextlib import suppress
from pathlib import Path

from road_task.data.cache import KEY_BYTES, keep_only, table_names
from road_task.data.images import DIGEST_BYTES, cache_key
from road_task.data.layout import find_images, is_label_file
from road_task.data.listing import NoImages
from road_task.data.sources import open_source, paths_in


def forget_deleted(path: Path) -> None:
    """Remove the pixels and features of every image that is not now at `path`.

    This covers the whole cache, so it suits a cache that serves only `path`, as a vehicle's does.
    """
    files = set(map(cache_key, _stamps(path)))
    digests = {
        int.from_bytes(digest.tobytes(), "little").to_bytes(KEY_BYTES)
        for name in table_names("images-")
        for digest in keep_only(name, files)[:, :DIGEST_BYTES]
    }
    for name in table_names("features-"):
        keep_only(name, digests)


def _stamps(path: Path) -> list[str]:
    if is_label_file(path):
        with suppress(NoImages):
            listing = find_images(path)
            return list(map(listing.source.stamp, listing.names))
    elif path.exists():
        source = open_source(path)
        return list(map(source.stamp, paths_in(source.tree())))
    return []
