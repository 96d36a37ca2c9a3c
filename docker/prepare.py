"""Gives each party of the compose testbed a folder with its credentials and synthetic images."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pki.address import split_address
from pki.folder import Pki, PkiSettings
from road_task.data.load import load
from road_task.data.samples import Samples
from road_task.data.settings import DataSettings

CLASSES = ("dry", "wet", "water")
FLIP = {"water": "dry"}
IMAGES_OF_A_VEHICLE, PSEUDONYM_SECONDS = 240, 60


def write_images(folder: Path, samples: Samples, flip: dict[str, str]) -> None:
    for number, (pixels, label) in enumerate(zip(samples.read(), samples.labels, strict=True)):
        home = folder / flip.get(CLASSES[label], CLASSES[label])
        home.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(home / f"{number}.png")


def prepare(root: Path, pki: str, server: str, honest: list[str], malicious: list[str]) -> None:
    """A malicious vehicle is one whose images of water lie in the folder `dry`."""
    vehicles = [*honest, *malicious]
    size = IMAGES_OF_A_VEHICLE * len(vehicles)
    settings = DataSettings(task="friction", classes=CLASSES, train_size=size, test_size=3)
    data = load(settings, side=32, seed=0)
    shares = np.array_split(np.random.default_rng(0).permutation(len(data.train)), len(vehicles))
    host, port = split_address(pki)
    plan = PkiSettings(hosts=(host,), port=port, lifetime=PSEUDONYM_SECONDS)
    with Pki.create(root / "pki/pki", plan) as authority:
        gateway = split_address(server)[0]
        authority.certify_server("server", [gateway], root / "server/credentials", days=365)
        write_images(root / "server/validation", data.validation, {})
        for name, share in zip(vehicles, shares, strict=True):
            authority.invite(name, root / name / "credentials")
            flip = FLIP if name in malicious else {}
            write_images(root / name / "images", data.train.take(share), flip)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--pki", required=True, metavar="HOST:PORT")
    parser.add_argument("--server", required=True, metavar="HOST:PORT")
    parser.add_argument("--honest", nargs="+", required=True, metavar="NAME")
    parser.add_argument("--malicious", nargs="*", default=[], metavar="NAME")
    args = parser.parse_args()
    if not (ready := args.root / "pki/ready").exists():
        with tempfile.TemporaryDirectory() as os.environ["DEFEND_CACHE"]:
            prepare(**vars(args))
        ready.touch()
    print(f"The testbed is ready. Its malicious vehicles: {', '.join(args.malicious) or 'none'}")
