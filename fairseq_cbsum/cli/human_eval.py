"""``cbsum human-eval``: a blind comparison of two systems by raters."""

import argparse
import json
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis.page import MAX_EXAMPLES
from fairseq_cbsum.analysis.study import Key, giveaways, make_study
from fairseq_cbsum.analysis.tally import Outcome, Tally, tally
from fairseq_cbsum.cli.comparisons import all_paths, parse_systems
from fairseq_cbsum.cli.corpus_options import add_test_set_options, load_corpus
from fairseq_cbsum.cli.scoring_options import add_field_options, warn, whole_number
from fairseq_cbsum.cli.tables import check_output_path, terminal_table
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "write an offline page for the raters, and the key that they must not see"
    make = actions.add_parser("make", help=summary, description=summary)
    add = make.add_argument
    add("systems", metavar="SYSTEM", nargs=2, help="PATH or NAME=PATH")
    add_test_set_options(make)
    add("--output", metavar="FILE", required=True, help="the page")
    add("--key", metavar="FILE", help="the key (default: the page's name, with .key.json)")
    add(
        "--examples",
        type=whole_number(1, MAX_EXAMPLES),
        default=100,
        metavar="N",
        help="pairs to rate (default: 100)",
    )
    add("--seed", type=whole_number(0), default=1, metavar="N", help="for the draw (default: 1)")
    add_field_options(make)

    summary = "count wins and ties, with a sign test and the raters' agreement"
    add = actions.add_parser("tally", help=summary, description=summary).add_argument
    add("key", metavar="KEY", help="the key that `make` wrote")
    add("answers", metavar="ANSWERS", nargs="+", help="the file that each rater downloaded")
    add("--json", action="store_true", help="print JSON in place of a table")


def run(args: argparse.Namespace) -> None:
    if args.action == "make":
        _make(args)
        return
    key = Key.read(args.key)
    result = tally(key, args.answers)
    print(json.dumps(_as_json(key, result), indent=2) if args.json else _as_table(key, result))


def _make(args: argparse.Namespace) -> None:
    groups = parse_systems(args.systems)
    paths = all_paths(groups)
    if len(paths) != 2:
        raise CbsumError(f"raters compare two files, but {len(paths)} are given")
    inputs = [*paths, args.articles, args.references or args.articles]
    check_output_path(args.output, inputs)
    key_path = args.key or str(Path(args.output).resolve().with_suffix(".key.json"))
    check_output_path(key_path, inputs)
    if Path(key_path).resolve() == Path(args.output).resolve():
        raise CbsumError(f"--key and --output are both {args.output}")

    corpus = load_corpus(args, paths)
    for warning in giveaways(corpus):
        warn(args, warning)
    page, key = make_study(corpus, list(groups), args.examples, args.seed)
    if Path(key_path).is_file() and not _holds(key_path, key):
        raise CbsumError(
            f"{key_path} exists, and answers to an earlier page may need it; "
            "delete it, or choose another --output or --key"
        )
    # The key is put in place first, so that there is never a page without one.
    with atomic_file(args.output) as page_file, atomic_file(key_path) as key_file:
        page_file.write(page)
        page_file.flush()
        key_file.write(key.dump())
    print(f"{args.output}: {len(key.pairs)} pairs. Send this file to each rater.")
    print(f"{key_path}: the key. Keep it for `cbsum human-eval tally`.")


def _holds(path: str, key: Key) -> bool:
    try:
        return Key.read(path) == key
    except CbsumError:
        return False


def _as_json(key: Key, result: Tally) -> dict[str, Any]:
    def fields(outcome: Outcome) -> dict[str, Any]:
        return {**outcome._asdict(), "wins": dict(zip(key.systems, outcome.wins, strict=True))}

    return {
        "pairs": len(key.pairs),
        **fields(result.overall),
        "raters": {name: fields(outcome) for name, outcome in result.raters.items()},
        "agreement": result.agreement and result.agreement._asdict(),
    }


def _as_table(key: Key, result: Tally) -> str:
    outcomes = list(result.raters.items())
    if len(outcomes) > 1:
        outcomes.append(("all, by votes", result.overall))
    rows = [["rater", *(f"{name} wins" for name in key.systems), "ties", "unanswered", "p"]]
    for name, (wins, ties, unanswered, p) in outcomes:
        shown = f"{p:.3f}" if p >= 0.001 else "<0.001"
        rows.append([name, *map(str, (*wins, ties, unanswered)), shown])
    lines = [terminal_table(rows, labels=1), "", "p: two-sided sign test, without the ties"]
    if result.agreement:
        items, observed, alpha = result.agreement
        shown = "undefined, as all answers are the same" if alpha is None else f"{alpha:.3f}"
        lines.append(
            f"agreement on the {items} pairs with several answers: {observed:.1%}; "
            f"Krippendorff's alpha: {shown}"
        )
    return "\n".join(lines)
