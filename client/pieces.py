"""How large a piece of a download or an upload should be on this link."""

SMALLEST, LARGEST = 2**15, 2**20
TARGET_SECONDS = 4
"""Long against a link's delay, and short against the minute after which a node counts as gone."""
_FASTEST_GROWTH = 4


class PieceSize:
    """Follows the speed of one direction of the link, so that a piece takes a few seconds."""

    def __init__(self) -> None:
        self.bytes = SMALLEST

    def observe(self, moved: int, seconds: float) -> None:
        """Learn from a piece that has arrived. The short one at an object's end says little."""
        if moved >= self.bytes or seconds > TARGET_SECONDS:
            growth = TARGET_SECONDS / max(seconds, TARGET_SECONDS / _FASTEST_GROWTH)
            self.bytes = min(max(int(moved * growth), SMALLEST), LARGEST)

    def reset(self) -> None:
        """Start small again, after a piece was lost."""
        self.bytes = SMALLEST
