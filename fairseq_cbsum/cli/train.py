"""``cbsum train``: a whole recipe, through the stock ``fairseq-train``."""

import argparse
import dataclasses
import shlex
import sys
from pathlib import Path

from fairseq import utils

from fairseq_cbsum.cli.scoring_options import whole_number
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.check import check_stages
from fairseq_cbsum.recipes.flags import first_value, parse_flags, take_number
from fairseq_cbsum.recipes.launch import Processes
from fairseq_cbsum.recipes.recipe import RECIPES, Updates
from fairseq_cbsum.recipes.run import FINAL, USER_DIR, Training
from fairseq_cbsum.recipes.stages import plan_stages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.epilog = "Other flags, such as --seed or --gamma, are passed on to fairseq-train."
    parser.set_defaults(other_flags=[], next_steps=True)
    parser.add_argument("data", metavar="DATA", help="a data folder; give it before other flags")
    parser.add_argument("--recipe", required=True, choices=RECIPES)
    parser.add_argument("--save-dir", required=True, metavar="DIR", help="gets a folder a stage")
    parser.add_argument("--no-closed-book", action="store_true", help="the same as --gamma 0")
    parser.add_argument("--no-coverage", action="store_true", help="skip the coverage stage")
    parser.add_argument("--no-rl", action="store_true", help="skip reinforcement learning")
    parser.add_argument(
        "--updates",
        nargs=3,
        type=whole_number(0),
        metavar=("XE", "COVERAGE", "RL"),
        help="of each stage",
    )
    parser.add_argument(
        "--batch-size", type=whole_number(1), metavar="N", help="summed over all processes"
    )
    parser.add_argument(
        "--processes", type=whole_number(1), metavar="N", help="default: one for each GPU"
    )
    parser.add_argument(
        "--rl-args",
        default="",
        metavar="FLAGS",
        help='for the RL stage alone: --rl-args="--lr 1e-5"',
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")


def run(args: argparse.Namespace) -> None:
    is_used = (True, not args.no_coverage, not args.no_rl)
    if args.updates and any(used and not n for n, used in zip(args.updates, is_used, strict=True)):
        raise CbsumError("--updates must be at least 1 for each stage that runs")
    given = parse_flags(args.other_flags)
    if args.no_closed_book and given.setdefault("--gamma", ["0"]) != ["0"]:
        raise CbsumError("give --no-closed-book or --gamma, not both")
    try:
        rl_given = parse_flags(shlex.split(args.rl_args))
    except ValueError as error:
        raise CbsumError(f"--rl-args: {error}") from None
    sides = (first_value(given, f"--{side}-lang", f"-{side[0]}") for side in ("source", "target"))
    folder = DataFolder(utils.split_paths(args.data)[0], *sides)
    for split in ("train", "valid"):
        folder.require_split((first_value(given, f"--{split}-subset") or split).partition(",")[0])

    recipe = RECIPES[args.recipe](folder, args.batch_size)
    if args.updates:
        recipe = dataclasses.replace(recipe, updates=Updates(*args.updates))
    update_freq = take_number(given, "--update-freq", 1)
    processes = Processes.choose(recipe.batch, args.processes, update_freq, "--cpu" in given)
    stages = plan_stages(recipe, given, rl_given, not args.no_coverage, not args.no_rl)
    check_stages(args.data, stages)
    for note in recipe.notes:
        print(f"[recipe] {note}", file=sys.stderr)
    plan = ", ".join(f"{stage.name} {stage.updates:,}" for stage in stages)
    print(f"[recipe] updates with a batch of {recipe.batch}: {plan}", file=sys.stderr)

    training = Training(args.data, Path(args.save_dir), stages, processes)
    if args.dry_run:
        training.print_commands()
        return
    training.run()
    if not args.next_steps:
        return
    model = str(training.save_dir / FINAL)
    summarize = shlex.join(["cbsum", "summarize", "--model", model, "FILE"])
    print(f"[done] to summarize your own text:\n{summarize}", file=sys.stderr)
    if folder.has_split("test"):
        decode = ["fairseq-generate", args.data, "--user-dir", USER_DIR, "--task", "cbsum"]
        decode += ["--path", model, *recipe.decoding.split(), "--scoring", "rouge"]
        print(f"[done] to decode and score the test split:\n{shlex.join(decode)}", file=sys.stderr)
