"""``cbsum score``: ROUGE and METEOR of one system."""

import argparse
import json
from typing import Any

import numpy as np

from fairseq_cbsum.cli.scoring_options import (
    TITLES,
    add_scoring_options,
    load_evaluation,
    with_interval,
)
from fairseq_cbsum.cli.tables import check_output_path, terminal_table, write_scores
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.engines import ENGINES, Report, score_system
from fairseq_cbsum.metrics.input_checks import count_empty


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "hypotheses",
        metavar="HYPOTHESES",
        help="one summary a line, a file of records, the output of fairseq-generate, a folder "
        "with one file a summary, or - for standard input",
    )
    add("references", metavar="REFERENCES", help="the same; of fairseq's output, the T- lines")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--per-example", metavar="FILE", help="write each pair's scores (.tsv, .csv or .jsonl)")
    add(
        "--engine",
        choices=ENGINES,
        default="builtin",
        help="the program that computes ROUGE (default: builtin)",
    )
    add_scoring_options(parser, resamples=1000)


def run(args: argparse.Namespace) -> None:
    if args.engine != "builtin" and args.unicode:
        raise CbsumError(f"--engine {args.engine} has no Unicode mode; leave out one of the two")
    if args.engine == "files2rouge":
        args.preset = "files2rouge"
        if args.per_example:
            raise CbsumError("files2rouge prints only averages; use --preset files2rouge")
    if args.per_example:
        check_output_path(args.per_example, inputs=[args.hypotheses, args.references])

    evaluation = load_evaluation(args, [args.hypotheses])
    report = score_system(evaluation, args.engine, args.resamples, args.seed)
    if args.per_example:
        rows = np.column_stack(list(report.per_example.values())).tolist()
        write_scores(args.per_example, list(report.per_example), evaluation.ids, rows)
    pairs, empty = len(evaluation.ids), count_empty(evaluation.systems[0])
    if args.json:
        print(json.dumps({**_as_json(report), "pairs": pairs, "empty": empty}, indent=2))
    else:
        print(_as_table(report))
        print(f"\npairs: {pairs}, empty summaries: {empty}; 95% intervals in brackets")
        print(f"signature: {report.signature}")


def _as_json(report: Report) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for name, estimate in report.estimates.items():
        value, *interval = (round(number, 4) for number in estimate)
        if name in TITLES:
            scores[name], intervals[name] = value, interval
        else:
            measure, part = name.split("_")
            scores.setdefault(measure, {})[part] = value
            intervals.setdefault(measure, {})[part] = interval
    return {**scores, "intervals": intervals, "signature": report.signature}


def _as_table(report: Report) -> str:
    cells = {name: with_interval(estimate) for name, estimate in report.estimates.items()}
    has_rouge = "rouge1_f" in cells
    rows = [["", "F1", "precision", "recall"] if has_rouge else ["", "score", "", ""]]
    for measure, title in TITLES.items():
        if measure in cells:
            rows.append([title, cells[measure], "", ""])
        elif f"{measure}_f" in cells:
            rows.append([title, *(cells[f"{measure}_{part}"] for part in "fpr")])
    return terminal_table(rows, labels=1)
