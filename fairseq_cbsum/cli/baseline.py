"""``cbsum baseline``: summaries that need no model."""

import argparse
import json
import sys
from contextlib import nullcontext
from typing import get_args

from fairseq_cbsum.cli.reading import refuse_table
from fairseq_cbsum.cli.scoring_options import whole_number
from fairseq_cbsum.cli.tables import check_output_path
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.text.boundaries import Rule, find_sentences, rule_for_style
from fairseq_cbsum.text.settings import language_code

# The openings of the articles are enough to tell tokenised text from prose.
_SAMPLE_CHARACTERS = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    summary = (
        "the first sentences of each article, as JSON Lines or one summary a line, like the input"
    )
    add = kinds.add_parser("lead", help=summary, description=summary).add_argument
    add(
        "articles",
        metavar="ARTICLES",
        help="one article a line, a file of records, or - for standard input",
    )
    add("-n", type=whole_number(1), default=3, metavar="N", help="sentences to take (default: 3)")
    add("--output", metavar="FILE", help="write here, not to standard output")
    add("--article-field", metavar="NAME", help="the field with the article")
    add("--lang", default="en", metavar="CODE", help="the language of prose (default: en)")
    add(
        "--sentences",
        choices=["auto", *get_args(Rule)],
        default="auto",
        help="where sentences end, as in cbsum score (default: auto)",
    )


def run(args: argparse.Namespace) -> None:
    if args.output:
        refuse_table(args.output)
        check_output_path(args.output, inputs=[args.articles])
    lang = language_code(args.lang)
    articles = read_summaries(args.articles, "article", args.article_field)
    if articles.format not in ("text", "records"):
        raise CbsumError(f"{args.articles}: expected one article a line, or a file of records")
    rule = args.sentences
    if rule == "auto":
        # A newline in an article may end a whole paragraph, so only a list is taken as it is.
        openings = (text[:_SAMPLE_CHARACTERS] for text in articles.texts())
        rule = "lines" if articles.listed else rule_for_style(openings)

    with atomic_file(args.output) if args.output else nullcontext(sys.stdout) as stream:
        for position, text in enumerate(articles.texts()):
            lead = find_sentences(text, rule, lang)[: args.n]
            if articles.format == "text":
                print(" ".join(lead), file=stream)
            else:
                record = {"id": articles.ids[position]} if articles.ids else {}
                record["summary"] = "\n".join(lead)
                print(json.dumps(record, ensure_ascii=False), file=stream)
