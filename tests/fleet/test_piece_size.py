"""How a vehicle sizes the pieces of a transfer."""

import pytest

from client.pieces import LARGEST, SMALLEST, TARGET_SECONDS, PieceSize


def settle(size, bytes_per_second, round_trip=0.4):
    for _ in range(10):
        size.observe(size.bytes, round_trip + size.bytes / bytes_per_second)
    return size


def test_a_piece_takes_the_target_time_on_a_slow_link():
    size = settle(PieceSize(), 37_500)
    assert 0.4 + size.bytes / 37_500 == pytest.approx(TARGET_SECONDS, rel=0.01)


def test_the_size_follows_the_link_between_its_limits():
    size = PieceSize()
    assert settle(size, 10**8).bytes == LARGEST
    size.observe(100, 0.4)  # a small object
    assert size.bytes == LARGEST
    assert settle(size, 1000).bytes == SMALLEST
