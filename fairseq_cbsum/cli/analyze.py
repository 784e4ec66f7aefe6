"""``cbsum analyze``: the paper's evidence of what an encoder remembers, for several systems."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fairseq_cbsum import __version__
from fairseq_cbsum.analysis.cloze import read_answers
from fairseq_cbsum.cli.comparisons import (
    SYSTEMS_HELP,
    Findings,
    Groups,
    add_format_options,
    all_paths,
    parse_systems,
    print_findings,
    run_positions,
)
from fairseq_cbsum.cli.corpus_options import (
    add_article_options,
    add_test_set_options,
    load_corpus,
)
from fairseq_cbsum.cli.scoring_options import add_field_options, add_resampling_options, warn
from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics import abstraction, memory, repetition, saliency
from fairseq_cbsum.metrics.comparison import compare_by
from fairseq_cbsum.metrics.significance import Statistics

# The line-up compares every article with every summary.
MAX_MEMORY_PAIRS = 200_000

Analysis = Callable[[argparse.Namespace, Groups], Findings]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)

    def add_kind(name: str, analysis: Analysis, summary: str) -> argparse.ArgumentParser:
        kind = kinds.add_parser(name, help=summary, description=summary)
        metavar = "CHECKPOINT" if analysis is _memory else "SYSTEM"
        kind.add_argument("systems", metavar=metavar, nargs="+", help=SYSTEMS_HELP)
        add_format_options(kind)
        add_resampling_options(kind, resamples=1000)
        add_field_options(kind)
        kind.set_defaults(analysis=analysis)
        return kind

    kind = add_kind("memory", _memory, "how alike the encoder finds an article and its reference")
    add_test_set_options(kind)
    kind.add_argument(
        "--state",
        choices=["lstm", "bridge"],
        default="lstm",
        help="the LSTM's last state, or the decoders' first state made of it (default: lstm)",
    )

    kind = add_kind("saliency", _saliency, "how many cloze answers and keywords summaries name")
    add = kind.add_argument
    add("--references", metavar="FILE", help="the references, and the examples' ids")
    add("--squad", metavar="FILE", help="train the tagger of the references' keywords on this")
    add("--questions", metavar="FOLDER", action="append", help=".question files; may be repeated")
    add("--urls", metavar="FILE", help="the examples' URLs in order, if their ids do not give them")

    add_kind("repetition", _repetition, "repeated 3-, 4- and 5-grams and sentences")
    kind = add_kind("abstraction", _abstraction, "novel n-grams and extracted fragments")
    add_article_options(kind)


def run(args: argparse.Namespace) -> None:
    groups = parse_systems(args.systems)
    print_findings(args, groups, args.analysis(args, groups))


def _repetition(args: argparse.Namespace, groups: Groups) -> Findings:
    corpus = load_corpus(args, all_paths(groups))

    def measure(run: int) -> Statistics:
        return repetition.repetition_statistics(corpus.summaries(run))

    return _compare(args, groups, repetition.TITLES, measure, len(corpus.ids))


def _abstraction(args: argparse.Namespace, groups: Groups) -> Findings:
    corpus = load_corpus(args, all_paths(groups))
    articles = corpus.articles()

    def measure(run: int) -> Statistics:
        return abstraction.abstraction_statistics(articles, corpus.summaries(run))

    return _compare(args, groups, abstraction.TITLES, measure, len(articles))


def _saliency(args: argparse.Namespace, groups: Groups) -> Findings:
    if not args.questions and not args.squad:
        raise CbsumError("give --questions for cloze answers, --squad for keywords, or both")
    if args.squad and not args.references:
        raise CbsumError("--squad needs --references, in which the tagger marks the keywords")
    if args.urls and not args.questions:
        raise CbsumError("--urls needs --questions")
    # A list of URLs is paired up as a system's file is: one line an example.
    corpus = load_corpus(args, all_paths(groups) + [args.urls] * bool(args.urls))
    wanted: dict[str, list[list[str]]] = {}
    facts: dict[str, Any] = {}
    notes, settings = [], []
    if args.questions:
        stories = list(corpus.system_files[-1].texts()) if args.urls else corpus.ids
        answers = wanted["cloze_answers"] = read_answers(args.questions, stories)
        questions, examples = sum(map(len, answers)), sum(map(bool, answers))
        facts["questions"] = {"count": questions, "examples": examples}
        notes.append(f"cloze questions: {questions}, about {examples} of {len(answers)} examples")
    if args.squad:
        from fairseq_cbsum.analysis.tagger import THRESHOLD, train_tagger

        tagger, held_out = train_tagger(args.squad)
        keywords = wanted["keywords"] = tagger.keywords(map("\n".join, corpus.references()))
        if not (count := sum(map(len, keywords))):
            raise CbsumError(f"{args.squad}: its tagger marks no word of {args.references}")
        facts["tagger"] = {name: round(value, 4) for name, value in held_out._asdict().items()}
        facts["tagger"]["keywords"] = count
        settings = [f"tagger:logistic-{held_out.training_paragraphs}", f"threshold:{THRESHOLD}"]
        notes.append(
            f"tagger: marks {count} keywords; on {held_out.paragraphs} held-out paragraphs its "
            f"precision is {held_out.precision:.1f}% (by chance {held_out.chance:.1f}%) and its "
            f"recall {held_out.recall:.1f}%"
        )

    def measure(run: int) -> Statistics:
        return saliency.saliency_statistics(corpus.summaries(run), list(wanted.values()))

    titles = {name: saliency.TITLES[name] for name in (*wanted, "words")}
    findings = _compare(args, groups, titles, measure, len(corpus.ids), *settings)
    return replace(findings, facts=facts, notes=notes)


def _memory(args: argparse.Namespace, groups: Groups) -> Findings:
    corpus = load_corpus(args, [])
    texts = zip(corpus.articles(), corpus.references(), strict=True)
    pairs = [(article, first) for article, (first, *_) in texts if article and first]
    if not 2 <= len(pairs) <= MAX_MEMORY_PAIRS:
        raise CbsumError(
            f"{args.articles}: has {len(pairs):,} articles with a reference, "
            f"but the test takes from 2 to {MAX_MEMORY_PAIRS:,}"
        )
    if left_out := len(corpus.ids) - len(pairs):
        warn(args, f"{left_out} examples have no article or no reference, and are left out")

    from fairseq_cbsum.analysis.encoder_states import final_states
    from fairseq_cbsum.analysis.models import TrainedModel

    models = [TrainedModel(path) for path in all_paths(groups)]

    def measure(run: int) -> Statistics:
        model = models[run]
        read = partial(final_states, model, bridged=args.state == "bridge")
        articles = read([model.article_words(text, model.source_limit) for text, _ in pairs])
        summaries = read([model.summary_words(text) for _, text in pairs])
        if (share := articles.unknown_share) > SUSPICIOUS_UNKNOWN:
            warn(args, f"{model.path} does not know {share:.0%} of the words of {args.articles}")
        return memory.memory_statistics(articles.vectors, summaries.vectors)

    titles = memory.memory_titles(len(pairs))
    return _compare(args, groups, titles, measure, len(pairs), f"state:{args.state}")


def _compare(
    args: argparse.Namespace,
    groups: Groups,
    titles: Mapping[str, str],
    measure: Callable[[int], Statistics],
    pairs: int,
    *settings: str,
) -> Findings:
    results = compare_by(measure, titles, run_positions(groups), args.resamples, args.seed)
    parts = [f"analysis:{args.kind}", *settings, f"resamples:{args.resamples}", f"seed:{args.seed}"]
    return Findings(titles, results, pairs, "|".join([*parts, f"cbsum:{__version__}"]))
