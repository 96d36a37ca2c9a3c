"""Lossless compression with Zstandard. A reader states the size that it expects."""

import numpy as np
import zstandard

from defend_common.errors import InputError

_WINDOW_LOG = 17
# Weights hardly repeat, so the search for repeats is cut short and Huffman coding does the work.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=_WINDOW_LOG, hash_log=6, min_match=7
)


class Undecodable(InputError):
    """Bytes do not stand for what they should."""


def pack_steps(steps: np.ndarray) -> bytes:
    """Compress a vector of int8 values, most of which are near zero."""
    # A Huffman code spends at least a bit on a symbol, so each symbol holds two half bytes. The
    # upper halves, which are zero from -8 to 7, go apart and cost next to nothing.
    shifted = np.zeros(steps.size + steps.size % 2, np.uint8)
    np.add(steps.view(np.uint8), 8, out=shifted[: steps.size])
    left, right = shifted[::2], shifted[1::2]
    return _compress(np.stack([left * 16 | right & 15, left & 240 | right >> 4]))


def unpack_steps(data: bytes, count: int) -> np.ndarray:
    """The `count` values that `pack_steps` compressed."""
    lower, upper = _decompress(data, count + count % 2).reshape(2, -1)
    shifted = np.stack([upper & 240 | lower >> 4, upper * 16 | lower & 15], 1).ravel()
    shifted -= 8
    return shifted[:count].view(np.int8)


def pack_wide_steps(steps: np.ndarray) -> bytes:
    """The same for int16 values."""
    low = steps.astype(np.int8)
    return pack_steps(np.concatenate([low, (steps - low >> 8).astype(np.int8)]))


def unpack_wide_steps(data: bytes, count: int) -> np.ndarray:
    """The `count` values that `pack_wide_steps` compressed."""
    low, high = unpack_steps(data, 2 * count).reshape(2, count)
    return (high.astype(np.int16) << 8) + low


def pack_file(content: bytes) -> bytes:
    """Compress a file that mostly holds float32 values, with like bytes of the values together."""
    words = np.frombuffer(content + bytes(-len(content) % 4), np.uint8).reshape(-1, 4)
    return _compress(np.ascontiguousarray(words.T))


def unpack_file(data: bytes, size: int) -> bytes:
    """The `size` bytes that `pack_file` compressed."""
    return np.stack(list(_decompress(data, size + -size % 4).reshape(4, -1)), 1).tobytes()[:size]


def pack_arrays(arrays: dict[str, np.ndarray], base: dict[str, np.ndarray]) -> bytes:
    """Compress arrays by the bits in which they differ from `base`, which has the same shapes."""
    return pack_file((_joined(arrays, base) ^ _joined(base, base)).tobytes())


def unpack_arrays(data: bytes, base: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that `pack_arrays` compressed."""
    old, arrays, start = _joined(base, base), {}, 0
    new = np.frombuffer(unpack_file(data, old.size), np.uint8) ^ old
    for name in _aligned_order(base):
        like = base[name]
        arrays[name] = new[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
        start += like.nbytes
    return arrays


def _joined(arrays: dict[str, np.ndarray], base: dict[str, np.ndarray]) -> np.ndarray:
    parts = (np.asarray(arrays[name], base[name].dtype).tobytes() for name in _aligned_order(base))
    return np.frombuffer(b"".join(parts), np.uint8)


def _aligned_order(arrays: dict[str, np.ndarray]) -> list[str]:
    return sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))


def _compress(symbols: np.ndarray) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_PARAMETERS).compress(symbols.ravel().data)


def _decompress(data: bytes, size: int) -> np.ndarray:
    # Read as a stream: in one call, the library would allocate whatever size the sender claims.
    reader = zstandard.ZstdDecompressor(max_window_size=2**_WINDOW_LOG).stream_reader(data)
    try:
        content = reader.read(size + 1)
    except zstandard.ZstdError as error:
        raise Undecodable(f"the compressed bytes are damaged: {error}") from None
    if len(content) != size:
        raise Undecodable(f"the compressed bytes do not unpack to {size} bytes")
    return np.frombuffer(content, np.uint8)
