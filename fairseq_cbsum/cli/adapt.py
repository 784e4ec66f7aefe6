"""``cbsum adapt``: from a few hundred pairs to a model, and advice on whether to use it."""

import argparse
from pathlib import Path

from fairseq_cbsum.adapt.corpus import read_splits
from fairseq_cbsum.checkpoints.export import FILES
from fairseq_cbsum.cli.common import (
    add_model_options,
    add_reading_options,
    check_inputs,
    model_path,
    print_notes,
    read_options,
)
from fairseq_cbsum.cli.messages import notify, printed_warnings
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.io.lines import whole_number
from fairseq_cbsum.io.output import check_destination
from fairseq_cbsum.text.characters import json_line


def add_adapt(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="articles with their summaries, in any format")
    add("--save-dir", required=True, metavar="DIR", help="the folder for the new model")
    add("--overwrite", action="store_true", help="replace an earlier model in that folder")
    add("--json", action="store_true", help="print JSON in place of the examples and the table")
    add("--seed", type=whole_number(0, 2**63), default=1, metavar="N", help="(default: 1)")
    add("--gamma", default="0", metavar="G", help="share of a closed-book loss (default: 0)")
    add_model_options(parser)
    add_reading_options(parser, summaries=True)


def run_adapt(args: argparse.Namespace) -> None:
    if not args.save_dir:
        raise CbsumError("--save-dir is empty")
    path, save_dir = model_path(args), Path(args.save_dir)
    gamma = parse_share("--gamma", args.gamma)
    check_inputs(args.files)
    check_destination(save_dir, "cbsum adapt", FILES, args.overwrite)
    options = read_options(args)
    splits = read_splits(args.files, options)
    print_notes(options.notes)
    notify("{:,} pairs to train on, {:,} to validate and {:,} to test".format(*map(len, splits)))
    # Importing torch takes seconds, which a mistake in the flags or the files should not cost.
    from fairseq_cbsum import cores
    from fairseq_cbsum.adapt.adapt import adapt
    from fairseq_cbsum.checkpoints.model import TrainedModel

    cores.share()
    base = TrainedModel.load(path, args.device, user_dir=args.user_dir, second_decoder=False)
    with printed_warnings(args):
        outcome = adapt(base, splits, save_dir, args.seed, gamma, notify)
    for warning in outcome.warnings():
        notify(f"cbsum adapt: warning: {warning}")
    print(json_line(outcome.to_dict()) if args.json else outcome.to_text())
