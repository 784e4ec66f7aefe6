"""Systems side by side: how a command names them, and how it prints their results."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from fairseq_cbsum.cli.scoring_options import warn, with_interval
from fairseq_cbsum.cli.tables import latex_table, markdown_table, terminal_table
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.comparison import Difference, Result

# Each system's files, one for each seed. The first system is the baseline.
Groups = dict[str, list[str]]

SYSTEMS_HELP = "PATH, NAME=PATH, or NAME=PATH,PATH,... for several seeds; the first is the baseline"
_FEW_PAIRS = 50
# Each format's table, and how it prints a note and the signature.
_FORMATS = {
    "table": (terminal_table, "{}", "signature: {}"),
    "markdown": (markdown_table, "{}\n", "Signature: `{}`"),
    "latex": (latex_table, "% {}", "% signature: {}"),
}


@dataclass(frozen=True)
class Findings:
    """``results`` by system and measure. ``facts`` go into JSON, and ``notes`` under a table."""

    titles: Mapping[str, str]
    results: dict[str, dict[str, Result]]
    pairs: int
    signature: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()


def add_format_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", choices=[*_FORMATS, "json"], default="table", help="(default: table)")
    add("--json", dest="format", action="store_const", const="json", help="same as --format json")


def parse_systems(arguments: Sequence[str]) -> Groups:
    """Each system's name and files. A path that exists is never taken apart at "=" or ","."""
    groups: Groups = {}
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


def all_paths(groups: Groups) -> list[str]:
    return [path for paths in groups.values() for path in paths]


def run_positions(groups: Groups) -> dict[str, list[int]]:
    """Where each system's files are in ``all_paths``."""
    positions = count()
    return {name: [next(positions) for _ in paths] for name, paths in groups.items()}


def print_findings(args: argparse.Namespace, groups: Groups, findings: Findings) -> None:
    if findings.pairs < _FEW_PAIRS and len(groups) > 1:
        warn(
            args, f"with only {findings.pairs} pairs the bootstrap is too bold; go by randomization"
        )
    if args.format == "json":
        systems = [
            {"name": name, "files": groups[name], **{key: _as_json(r) for key, r in found.items()}}
            for name, found in findings.results.items()
        ]
        rest = {"pairs": findings.pairs, **findings.facts, "signature": findings.signature}
        print(json.dumps({"systems": systems, **rest}, indent=2))
        return
    table, note, signature = _FORMATS[args.format]
    print(table(_rows(findings, decimals=len(str(args.resamples - 1))), 2), end="\n\n")
    print(*map(note.format, findings.notes), signature.format(findings.signature), sep="\n")


def _as_json(result: Result) -> dict[str, Any]:
    score, *interval = (round(number, 4) for number in result.score)
    fields: dict[str, Any] = {"score": score, "interval": interval}
    if result.deviation is not None:
        fields.update(runs=[round(run, 4) for run in result.runs], sd=round(result.deviation, 4))
    return fields | (difference_as_json(result.difference) if result.difference else {})


def difference_as_json(difference: Difference) -> dict[str, Any]:
    gain, *interval = (round(number, 4) for number in difference.estimate)
    return {
        "difference": gain,
        "difference_interval": interval,
        "p_bootstrap": difference.p_bootstrap,
        "p_randomization": difference.p_randomization,
    }


def _rows(findings: Findings, decimals: int) -> list[list[str]]:
    """The header and a row for each measure and system, without the columns that stay empty."""
    header = ["measure", "system", "score (95% CI)", "SD over seeds", "difference (95% CI)"]
    rows = [[*header, "p bootstrap", "p randomization"]]
    for measure in next(iter(findings.results.values())):
        for name, found in findings.results.items():
            result = found[measure]
            spread = "" if result.deviation is None else f"{result.deviation:.2f}"
            tests = ["", "", ""]
            if result.difference:
                gain, *p_values = result.difference
                tests = [with_interval(gain, "+"), *(f"{p:.{decimals}f}" for p in p_values)]
            title = findings.titles[measure]
            rows.append([title, name, with_interval(result.score), spread, *tests])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
