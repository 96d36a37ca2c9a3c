"""The figures of a model that a run records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

PAIR_RATES = ("srec", "asr", "reverse")
RATES = ("gacc", "balanced", *PAIR_RATES)


def figures(matrix: np.ndarray, pairs: Sequence[Sequence[int]]) -> dict[str, Any]:
    """The figures of a confusion matrix. SRec, ASR and the reverse error are means over `pairs`."""
    counts = matrix.sum(axis=1)
    shares = matrix / np.maximum(counts, 1)[:, None]
    each = [
        {"pair": [s, t]} | dict(zip(PAIR_RATES, shares[[s, s, t], [s, t, s]].tolist(), strict=True))
        for s, t in pairs
    ]
    return {
        "gacc": float(matrix.trace() / matrix.sum()),
        "balanced": float(shares.diagonal()[counts > 0].mean()),
        **{key: float(np.mean([p[key] for p in each])) if each else None for key in PAIR_RATES},
        "pairs": each,
        "confusion": matrix.tolist(),
    }
