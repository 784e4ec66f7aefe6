"""``cbsum compare``: whether systems differ from a baseline by more than chance."""

import argparse
import json
import os
from collections.abc import Sequence
from itertools import count
from typing import Any

from fairseq_cbsum.cli.scoring_options import (
    TITLES,
    add_scoring_options,
    load_evaluation,
    warn,
    with_interval,
)
from fairseq_cbsum.cli.tables import latex_table, markdown_table, terminal_table
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.comparison import Result, compare_systems

_FEW_PAIRS = 50
# Each format's table, and how it prints the signature.
_FORMATS = {
    "table": (terminal_table, "signature: {}"),
    "markdown": (markdown_table, "Signature: `{}`"),
    "latex": (latex_table, "% signature: {}"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("references", metavar="REFERENCES", help="in any format that cbsum score reads")
    add(
        "systems",
        metavar="SYSTEM",
        nargs="+",
        help="PATH, NAME=PATH, or NAME=PATH,PATH,... for several seeds; the first is the baseline",
    )
    add("--format", choices=[*_FORMATS, "json"], default="table", help="(default: table)")
    add("--json", dest="format", action="store_const", const="json", help="same as --format json")
    add_scoring_options(parser, resamples=10_000)


def run(args: argparse.Namespace) -> None:
    groups = _parse_systems(args.systems)
    evaluation = load_evaluation(args, [path for paths in groups.values() for path in paths])
    pairs = len(evaluation.ids)
    if pairs < _FEW_PAIRS and len(groups) > 1:
        warn(args, f"with only {pairs} pairs the bootstrap is too bold; go by randomization")
    positions = count()
    runs = {name: [next(positions) for _ in paths] for name, paths in groups.items()}
    results = compare_systems(evaluation, runs, args.resamples, args.seed)
    signature = evaluation.signature(f"resamples:{args.resamples}", f"seed:{args.seed}")

    if args.format == "json":
        systems = [
            {"name": name, "files": groups[name], **{key: _as_json(r) for key, r in found.items()}}
            for name, found in results.items()
        ]
        print(json.dumps({"systems": systems, "pairs": pairs, "signature": signature}, indent=2))
    else:
        table, footer = _FORMATS[args.format]
        print(table(_rows(results, decimals=len(str(args.resamples - 1))), 2))
        print(f"\n{footer.format(signature)}")


def _parse_systems(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Each system's name and files. A path that exists is never taken apart at "=" or ","."""
    groups: dict[str, list[str]] = {}
    for argument in arguments:
        name, equals, files = argument.partition("=")
        if os.path.exists(argument) or not equals:
            name = files = argument
        paths = [files] if os.path.exists(files) else files.split(",")
        if not name or not all(paths):
            raise CbsumError(f"{argument!r}: expected PATH, NAME=PATH or NAME=PATH,PATH,...")
        if name in groups and files != argument:
            raise CbsumError(f"two systems are named {name!r}; give seeds as {name}=PATH,PATH")
        while name in groups:
            name += " again"
        # A shell leaves a tilde alone after a comma.
        groups[name] = [os.path.expanduser(path) for path in paths]
    return groups


def _as_json(result: Result) -> dict[str, Any]:
    score, *interval = (round(number, 4) for number in result.score)
    fields: dict[str, Any] = {"score": score, "interval": interval}
    if result.deviation is not None:
        fields.update(runs=[round(run, 4) for run in result.runs], sd=round(result.deviation, 4))
    if result.difference:
        gain, *interval = (round(number, 4) for number in result.difference.estimate)
        fields.update(
            difference=gain,
            difference_interval=interval,
            p_bootstrap=result.difference.p_bootstrap,
            p_randomization=result.difference.p_randomization,
        )
    return fields


def _rows(results: dict[str, dict[str, Result]], decimals: int) -> list[list[str]]:
    """The header and a row for each measure and system, without the columns that stay empty."""
    header = ["measure", "system", "score (95% CI)", "SD over seeds", "difference (95% CI)"]
    rows = [[*header, "p bootstrap", "p randomization"]]
    for measure in next(iter(results.values())):
        for name, found in results.items():
            result = found[measure]
            spread = "" if result.deviation is None else f"{result.deviation:.2f}"
            tests = ["", "", ""]
            if result.difference:
                gain, *p_values = result.difference
                tests = [with_interval(gain, "+"), *(f"{p:.{decimals}f}" for p in p_values)]
            rows.append([TITLES[measure], name, with_interval(result.score), spread, *tests])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
