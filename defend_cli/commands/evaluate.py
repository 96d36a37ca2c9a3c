"""`defend evaluate`: measure models on labelled images, and compare them."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from defend_cli.text import paragraph, table

if TYPE_CHECKING:
    from road_task.evaluation import Answers, Change

Facts = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        type=Path,
        nargs="+",
        metavar="MODEL",
        help="a model file or a run folder; each further one is compared with the first",
    )
    parser.add_argument(
        "--data", type=Path, required=True, metavar="PATH", help="a folder, zip or CSV of images"
    )
    parser.add_argument(
        "--split",
        choices=("test", "validation", "train", "all"),
        help="default: the test split if PATH has one, else all",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def run(args: argparse.Namespace) -> None:
    from defend_cli.models import open_model_or_run
    from road_task.evaluation import answers_of

    first, *others = answers_of(list(map(open_model_or_run, args.models)), args.data, args.split)
    results = [_facts(args.models[0], first)]
    for path, answers in zip(args.models[1:], others, strict=True):
        comparison = {"with": str(args.models[0]), **_comparison(first, answers)}
        results.append(_facts(path, answers) | {"comparison": comparison})
    if args.json:
        print(json.dumps(results, indent=2))
    else:
        print(*map(_figures_text, results), *map(_comparison_text, results[1:]), sep="\n\n")


def _facts(path: Path, answers: "Answers") -> Facts:
    scores, classes = answers.scores, answers.images.classes
    recalls = {name: r for name, r in zip(classes, scores.recalls, strict=True) if r.count}
    return {
        "model": str(path),
        "images": scores.accuracy.count,
        "gacc": scores.accuracy.value,
        "balanced": scores.balanced,
        "recall": {name: rate.value for name, rate in recalls.items()},
        "intervals": {
            "gacc": scores.accuracy.interval,
            "balanced": scores.balanced_interval,
            "recall": {name: rate.interval for name, rate in recalls.items()},
        },
        "classes": list(classes),
        "confusion": scores.confusion.tolist(),
        "lacks": [name for name in recalls if not answers.known[classes.index(name)]],
    }


def _comparison(old: "Answers", new: "Answers") -> Facts:
    from road_task.evaluation import compare

    def facts(change: "Change") -> Facts:
        difference = change.difference
        return {
            "images": difference.count,
            "gained": difference.gained,
            "lost": difference.lost,
            "change": difference.change,
            "p_value": change.p_value,
            "significant": change.significant,
        }

    overall, by_class = compare(old, new)
    return facts(overall) | {"recall": {name: facts(each) for name, each in by_class.items()}}


def _figures_text(facts: Facts) -> str:
    def rate(value: float, interval: tuple[float, float]) -> list[str]:
        return [f"{value:.1%}", "{:.1%} to {:.1%}".format(*interval)]

    intervals, classes = facts["intervals"], facts["classes"]
    counts = dict(zip(classes, facts["confusion"], strict=True))
    rows = [
        ["accuracy (GAcc)", facts["images"], *rate(facts["gacc"], intervals["gacc"])],
        ["mean recall", facts["images"], *rate(facts["balanced"], intervals["balanced"])],
        *(
            [f"recall of {name}", sum(counts[name]), *rate(value, intervals["recall"][name])]
            for name, value in facts["recall"].items()
        ),
    ]
    confusion = [[name, *counts[name]] for name in facts["recall"]]
    parts = [
        table([facts["model"], "images", "share", "95% interval"], rows, "<>"),
        table(["true \\ predicted", *classes], confusion, "<>"),
    ]
    if lacks := ", ".join(facts["lacks"]):
        parts.append(paragraph(f"This model has no class {lacks}; those images count as wrong."))
    return "\n\n".join(parts)


def _comparison_text(facts: Facts) -> str:
    def verdict(change: Facts) -> str:
        direction = "better" if change["change"] > 0 else "worse"
        return f"{direction}, by more than chance" if change["significant"] else "within chance"

    def row(name: str, change: Facts) -> list[object]:
        counts = [change[key] for key in ("images", "gained", "lost")]
        points, p_value = f"{100 * change['change']:+.1f}", f"{change['p_value']:.2g}"
        return [name, *counts, points, p_value, verdict(change)]

    overall = facts["comparison"]
    title = f"{facts['model']} against {overall['with']}"
    if not overall["images"]:
        return paragraph(f"{title}: no image is of a class that both models have.")
    rows = [row("accuracy (GAcc)", overall)]
    rows += [row(f"recall of {name}", change) for name, change in overall["recall"].items()]
    shared = ", on the classes that both have" if overall["images"] < facts["images"] else ""
    header = ["", "images", "gained", "lost", "points", "p", "difference"]
    return paragraph(f"{title}{shared}:") + "\n" + table(header, rows, "<>>>>><")
