"""Removing from the cache what it holds of deleted images."""

from contextlib import suppress
from pathlib import Path

from road_task.data.cache import KEY_BYTES, keep_only, table_names
from road_task.data.images import DIGEST_BYTES, cache_key
from road_task.data.layout import find_images
from road_task.data.listing import NoImages


def forget_deleted(path: Path) -> None:
    """Remove the pixels and features of every image that is not now at `path`.

    This covers the whole cache, so it suits a cache that serves only `path`, as a vehicle's does.
    """
    files = set()
    with suppress(NoImages):
        if path.exists():
            listing = find_images(path)
            files = {cache_key(listing.source.stamp(name)) for name in listing.names}
    digests = {
        int.from_bytes(digest.tobytes(), "little").to_bytes(KEY_BYTES)
        for name in table_names("images-")
        for digest in keep_only(name, files)[:, :DIGEST_BYTES]
    }
    for name in table_names("features-"):
        keep_only(name, digests)
