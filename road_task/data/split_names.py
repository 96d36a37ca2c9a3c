"""Telling the folders that name a split from those that name a class."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.listing import SPLIT_NAMES, TEST, TRAIN, UNLABELLED, UNSPLIT, VALIDATION
from road_task.data.sources import Parts, Tree

_SPLIT_WORDS = {
    **SPLIT_NAMES,
    "trainval": TRAIN,
    **dict.fromkeys(("dev", "validate"), VALIDATION),
    **dict.fromkeys(("tests", "eval", "evaluation", "holdout"), TEST),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "inference"), UNLABELLED),
    **dict.fromkeys(("unlabeled", "unlabelled"), UNLABELLED),
}
FILLERS = frozenset(
    {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos", "files"}
    | {"samples", "frames", "labels", "folder", "dir", "single", "k", "v"}
)
"""Words that say nothing about a class."""
_GLUED = re.compile(f"({'|'.join(_SPLIT_WORDS)})({'|'.join(FILLERS)})")


@dataclass(frozen=True)
class Place:
    """What the path of a folder says."""

    split: int
    names: Parts
    """The rest of the path, which may hold the class."""


def words(name: str) -> list[str]:
    """The words and numbers in a name: `trainImages_2` gives train, images and 2."""
    return re.findall(r"[^\W\d_]+|\d+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))


def split_in(name: str) -> tuple[int, str]:
    """The split that a word of `name` means, or `UNSPLIT`, and what else the name says."""
    found = [glued[1] if (glued := _GLUED.fullmatch(word)) else word for word in words(name)]
    splits = {_SPLIT_WORDS[word] for word in found if word in _SPLIT_WORDS}
    if splits == {TRAIN, VALIDATION}:
        splits = {TRAIN}
    rest = "_".join(word for word in found if word not in _SPLIT_WORDS and word not in FILLERS)
    return splits.pop() if len(splits) == 1 else UNSPLIT, rest


def read_places(tree: Tree) -> dict[Parts, Place]:
    """The split of each folder, and its path without the parts that name the split."""
    children: dict[Parts, set[str]] = defaultdict(set)
    for parts in tree:
        for depth, part in enumerate(parts):
            children[parts[:depth]].add(part)
    named = {parent: _split_folders(parent, children, tree) for parent in list(children)}
    places = {}
    for parts in tree:
        split, names = UNSPLIT, list[str]()
        for depth, part in enumerate(parts):
            if found := named[parts[:depth]].get(part):
                split = found.split if split == UNSPLIT else split
                names += found.names
            elif not (len(children[parts[:depth]]) == 1 and split_in(part)[0] == split != UNSPLIT):
                names.append(part)  # the exception is a repeat, as in seg_train/seg_train
        places[parts] = Place(split, tuple(names))
    return places


def _split_folders(parent: Parts, children: dict[Parts, set[str]], tree: Tree) -> dict[str, Place]:
    """Which of the folders in `parent` are splits.

    `seg_train` is one only beside another, such as `seg_test`, since `train_station` is not.
    """
    names = children[parent]
    read = {name: found for name in names if (found := split_in(name))[0] != UNSPLIT}
    splits_with = Counter(rest for _, rest in set(read.values()))

    def holds_labels(name: str) -> bool:
        folder = (*parent, name)
        return folder in children or all(map(rscd.parse_name, tree[folder]))

    likely = {
        name: (split, rest)
        for name, (split, rest) in read.items()
        if not re.search(r"[^\W\d_]", rest) or splits_with[rest] > 1 or holds_labels(name)
    }
    if len({split for split, _ in likely.values()}) > 1:
        rests = {rest for _, rest in likely.values() if rest}
        # dry_train, dry_test, wet_train and wet_test name classes as well.
        with_class = len(rests) > 1 and any(splits_with[rest] > 1 for rest in rests)
        return {
            name: Place(split, (rest,) if with_class and rest else ())
            for name, (split, rest) in likely.items()
        }
    return {
        name: Place(SPLIT_NAMES[plain(name)], ())
        for name in names
        if plain(name) in SPLIT_NAMES
        # Beside bus and car, a folder of images named train is a class.
        and (plain(name) != "train" or len(likely) == len(names) or holds_labels(name))
    }
