"""``cbsum baseline``: summaries that need no model."""

import argparse
from typing import get_args

from fairseq_cbsum.cli import reading
from fairseq_cbsum.data.lead import lead_sentences
from fairseq_cbsum.io.options import whole_number
from fairseq_cbsum.io.pairs import read_articles
from fairseq_cbsum.text.boundaries import Rule
from fairseq_cbsum.text.settings import language_code
from fairseq_cbsum.text.terminal import json_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    summary = (
        "the first sentences of each article, as JSON Lines or one summary a line, like the input"
    )
    lead = kinds.add_parser("lead", help=summary, description=summary)
    add = lead.add_argument
    add("articles", metavar="ARTICLES", help="a file, folder or archive, or - for standard input")
    add("-n", type=whole_number(1), default=3, metavar="N", help="sentences to take (default: 3)")
    add("--output", metavar="FILE", help="write here, not to standard output")
    add("--lang", default="en", metavar="CODE", help="the language of prose (default: en)")
    add(
        "--sentences",
        choices=["auto", *get_args(Rule)],
        default="auto",
        help="where sentences end, as in cbsum score (default: auto)",
    )
    reading.add_reading_options(lead, summaries=False)


def run(args: argparse.Namespace) -> None:
    reading.check_summaries_path(args.output, [args.articles])
    lang, options = language_code(args.lang), reading.read_options(args)
    pairs = read_articles(args.articles, options)
    leads = lead_sentences(pairs, args.n, args.sentences, lang)
    is_plain = all(pair.layout == "plain" for pair in pairs)
    with reading.open_output(args.output) as stream:
        for pair, lead in zip(pairs, leads, strict=True):
            record = ({} if pair.id is None else {"id": pair.id}) | {"summary": "\n".join(lead)}
            print(" ".join(lead) if is_plain else json_line(record), file=stream)
    reading.print_notes(options.notes)
