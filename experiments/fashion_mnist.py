"""Write a part of Fashion-MNIST (Zalando Research, MIT) as class folders, for fleets.toml.

It reads Debian's package `dataset-fashion-mnist`.
"""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")
OUT = Path(__file__).parents[1] / "runs" / "fashion-mnist"
CLASSES = "t-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,boot"


def read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header)


def main() -> None:
    for split, prefix, count in ("train", "train", 6000), ("test", "t10k", 3000):
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        for at, label in enumerate(read(f"{prefix}-labels-idx1-ubyte.gz", 8)[:count]):
            folder = OUT / split / CLASSES.split(",")[label]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[at]).save(folder / f"{at}.png")


if __name__ == "__main__":
    main()
