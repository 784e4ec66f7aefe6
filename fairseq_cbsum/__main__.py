"""``cbsum``, or ``python -m fairseq_cbsum``. It chooses the subcommand, which is in ``cli``."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from fairseq_cbsum import __version__
from fairseq_cbsum.cli import run_command

# Each command's module, which has its `add_NAME(parser)` and `run_NAME(args)`, and what it does.
COMMANDS = {
    "preprocess": ("data", "make a data folder for fairseq-train from articles and summaries"),
    "train": ("train", "train with a recipe: cross-entropy, coverage, reinforcement learning"),
    "summarize": ("summarize", "summarize articles, web pages, e-mails, PDFs and Word files"),
    "adapt": ("analysis", "fine-tune a model on a few hundred pairs, and say whether to use it"),
    "export": ("train", "write a checkpoint's model without what only training needs"),
    "import-bart": ("train", "write a BART of transformers as a checkpoint of fairseq"),
    "score": ("evaluate", "score summaries against references with ROUGE, METEOR or BERTScore"),
    "compare": ("evaluate", "test whether systems differ from a baseline by more than chance"),
    "baseline": ("data", "make summaries without a model, such as the first sentences"),
    "analyze": ("analysis", "measure memory, saliency, repetition and abstraction"),
    "human-eval": ("analysis", "make a page for a blind comparison by raters, and tally it"),
    "report": ("analysis", "write one HTML page with scores, learning curves and examples"),
    "experiment": ("train", "train, decode and score the systems of a plan, and make its tables"),
    "user-dir": ("train", "print the path to give to fairseq's --user-dir"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``cbsum`` and return its exit status."""
    if argv is None:
        # Modules and texts stay until the process ends, so searching them for garbage is in vain.
        gc.set_threshold(100_000)
        # Triton, which torch's optimizers load, would report its frozen objects as leaks.
        atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    args = parse(sys.argv[1:] if argv is None else argv)
    return run_command(f"cbsum {args.command}", lambda: args.run(args))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """``args.run(args)`` carries the command out."""
    parser = argparse.ArgumentParser(
        prog="cbsum", description="Closed-book training of summarizers with fairseq."
    )
    parser.add_argument("--version", action="version", version=f"cbsum {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (topic, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, so that none pays for another's start-up.
        if name in argv[:1]:
            module = import_module(f"fairseq_cbsum.cli.{topic}")
            word = name.replace("-", "_")
            getattr(module, f"add_{word}")(subparser)
            subparser.set_defaults(run=getattr(module, f"run_{word}"))
    args, others = parser.parse_known_args(argv)
    if others and "other_flags" not in args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.other_flags = others
    return args


if __name__ == "__main__":
    sys.exit(main())
