"""The flags by which ``cbsum analyze``, ``human-eval`` and ``report`` are given a test set."""

import argparse
from collections.abc import Sequence

from fairseq_cbsum.analysis.corpus import Corpus, Fields, read_corpus
from fairseq_cbsum.cli.scoring_options import warn


def add_test_set_options(parser: argparse.ArgumentParser) -> None:
    add_article_options(parser)
    parser.add_argument(
        "--references", metavar="FILE", help="the references (default: those in --articles)"
    )


def add_article_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--articles", metavar="FILE", required=True, help="the test set's articles")
    add("--article-field", metavar="NAME", help="the field with the article")


def load_corpus(args: argparse.Namespace, systems: Sequence[str], warnings: bool = True) -> Corpus:
    """Read the files that the command has flags for, pair them up, and print any warnings."""
    given = vars(args)
    fields = Fields(
        given.get("article_field"),
        args.reference_field,
        args.hypothesis_field,
        args.reference_lists,
    )
    articles = given.get("articles")
    references = (args.references or articles) if "references" in given else None
    corpus = read_corpus(systems, fields, articles, references)
    for warning in dict.fromkeys(corpus.warnings()) if warnings else ():
        warn(args, warning)
    return corpus
