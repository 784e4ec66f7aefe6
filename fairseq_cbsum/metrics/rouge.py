"""ROUGE-N and summary-level ROUGE-L (Lin, 2004), equal to those of the Perl script ROUGE-1.5.5.

``Rouge`` scores texts. ``RougeMetric`` puts it under ``evaluate``, and ``RewardFormula`` under RL.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from fairseq_cbsum.errors import CbsumError, at_place, check_bounds
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.limits import MAX_NGRAM
from fairseq_cbsum.metrics import tokens
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.metric import NAME, Measure, Metric, UserFunction, is_own
from fairseq_cbsum.metrics.overlap import Overlap, clipped_hits, count_overlaps, union_lcs
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.options import check_options, option

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

MultiReference = Literal["average", "best"]

# The script picks the best reference by recall, which it rounds first for ROUGE-1 and ROUGE-2.
_RECALL_DIGITS = (5, 5, 17)
_REWARD_TERM = re.compile(rf"(?:(-?(?:\d+\.?\d*|\.\d+))\*)?(rouge-[12lL]|{NAME.pattern})")


class Score(NamedTuple):
    """Precision, recall and F1, from 0 to 1."""

    p: float
    r: float
    f: float


class RougeScores(NamedTuple):
    """One summary's scores."""

    rouge1: Score
    rouge2: Score
    rougeL: Score


@dataclass(frozen=True, kw_only=True)
class RougeOptions:
    """What ``Rouge`` and the ``Settings`` of the commands have in common."""

    stemmer: tokens.Stemmer | None = option(
        "wordnet looks up irregular forms and then applies Porter's stemmer, as the script's -m "
        "does, and porter skips the look-up (default: wordnet for English references, else none)"
    )
    unicode: bool | None = option(
        "keep the letters of every script, or only a-z and 0-9 as the script does (default: a-z "
        "for English references)"
    )
    multi_reference: MultiReference | None = option(
        "average pools the counts of all references, and best takes for each measure the one with "
        "the highest recall (default: average)"
    )
    max_words: int | None = option("truncate every text to this many words", bounds=(1, math.inf))
    max_bytes: int | None = option("truncate every text to this many bytes", bounds=(1, math.inf))

    def __post_init__(self) -> None:
        check_options(self)
        if self.max_words and self.max_bytes:
            raise CbsumError("give --max-words or --max-bytes, not both")


@dataclass(frozen=True, kw_only=True)
class Rouge(RougeOptions):
    """A scorer. For English its defaults are those behind the published CNN/Daily Mail tables."""

    multi_reference: MultiReference = option("average or best, as in Settings", "average")
    match_unknown: bool = option(
        "whether <unk> is ordinary text; if not, it and <<unk>> count as a word but match nothing, "
        "which is right for text that fairseq has decoded",
        True,
    )

    @property
    def signature(self) -> str:
        """Every setting that can change a score, to quote beside it."""
        limit = f"{self.max_words}w" if self.max_words else "none"
        if self.max_bytes:
            limit = f"{self.max_bytes}b"
        stemmer = "porter+wordnet" if self.stemmer == "wordnet" else self.stemmer or "auto"
        words = {None: "auto", False: "ascii", True: "unicode"}[self.unicode]
        unknown, multi = "text" if self.match_unknown else "no-match", self.multi_reference
        return f"rouge:1.5.5|stem:{stemmer}|words:{words}|unk:{unknown}|multi:{multi}|limit:{limit}"

    def for_references(self, references: Iterable[str]) -> "Rouge":
        """This scorer with the stemmer and alphabet that suit a test set, unless it has its own.

        Without this step, each call of ``score`` or ``score_many`` chooses by its own references.

        Args:
            references: The texts of all references.
        """
        if self.stemmer is not None and self.unicode is not None:
            return self
        return _for_language(self, tokens.language_of(list(references)))

    def score(self, summary: str, references: str | Sequence[str]) -> RougeScores:
        """Score one summary.

        Like the script, it rounds precision and recall to five decimals before it takes F1.

        Args:
            summary: The text, in which a newline ends a sentence.
            references: One reference or several, in the same form.

        Returns:
            Precision, recall and F1 of ROUGE-1, ROUGE-2 and ROUGE-L, from 0 to 1.

        Raises:
            CbsumError: If there is no reference.
        """
        summary = self._prepare(summary, reference=False)
        texts = self._prepare_references(references)
        rouge = self.for_references(texts)
        return self._combine([rouge._overlaps(summary, text) for text in texts])

    def score_many(
        self, summaries: Sequence[str], references: Sequence[str | Sequence[str]]
    ) -> list[RougeScores]:
        """Score many summaries, with the results of ``score`` but faster.

        Args:
            summaries: The texts, in which a newline ends a sentence.
            references: For each summary, one reference or several.

        Returns:
            Each summary's scores.

        Raises:
            CbsumError: If the lists differ in length, or a summary has no reference.
        """
        if len(summaries) != len(references):
            raise CbsumError(f"{len(summaries)} summaries, but {len(references)} references")
        groups = list(map(self._prepare_references, references))
        rouge = self.for_references(chain.from_iterable(groups))
        if self.max_bytes:
            return list(map(rouge.score, summaries, references))
        ours = (self._prepare(summary, reference=False) for summary in summaries)
        pairs = [(one, text) for one, texts in zip(ours, groups, strict=True) for text in texts]
        assert rouge.stemmer is not None
        counted = zip(count_overlaps(pairs, rouge.stemmer, bool(rouge.unicode)), pairs, strict=True)
        overlaps = (found or rouge._overlaps(*pair) for found, pair in counted)
        return [self._combine(list(islice(overlaps, len(texts)))) for texts in groups]

    def score_ngrams(self, summary: str, references: str | Sequence[str], n: int) -> Score:
        """ROUGE-N of one summary, for any N.

        Args:
            summary: As for ``score``.
            references: As for ``score``.
            n: The number of words in an n-gram.

        Raises:
            CbsumError: If there is no reference, or ``n`` is less than 1.
        """
        check_bounds("n", n, 1)
        texts = self._prepare(summary, reference=False), *self._prepare_references(references)
        rouge = self.for_references(texts[1:])
        ours, *theirs = (Counter(tokens.ngrams(rouge._read(text)[0], n)) for text in texts)
        overlaps = [((ours & found).total(), ours.total(), found.total()) for found in theirs]
        return _score(self._over_references(overlaps, _RECALL_DIGITS[0]))

    def _prepare_references(self, references: str | Sequence[str]) -> list[str]:
        texts = [references] if isinstance(references, str) else references
        if not texts:
            raise CbsumError("a summary needs at least one reference, but has none")
        return [self._prepare(text, reference=True) for text in texts]

    def _prepare(self, text: str, *, reference: bool) -> str:
        if not self.match_unknown:
            text = tokens.mask_unknown(text, reference=reference)
        return tokens.first_words(text, self.max_words) if self.max_words else text

    def _overlaps(self, summary: str, reference: str) -> Sequence[Overlap]:
        (ours, our_sentences), (theirs, their_sentences) = map(self._read, (summary, reference))
        # Bigrams run across sentence boundaries, as in the script.
        bigrams = clipped_hits(pairwise(ours), Counter(pairwise(theirs)))
        # Only under a byte limit do the aligned sentences hold words that are not counted.
        counted = Counter(ours) & Counter(theirs) if self.max_bytes else Counter(ours)
        lcs = clipped_hits(union_lcs(their_sentences, our_sentences), counted)
        return (
            (clipped_hits(theirs, counted), len(ours), len(theirs)),
            (bigrams, max(len(ours) - 1, 0), max(len(theirs) - 1, 0)),
            (lcs, len(ours), sum(map(len, their_sentences))),
        )

    def _read(self, text: str) -> tuple[list[str], list[list[str]]]:
        """The words that count, and the sentences that ROUGE-L aligns, which may have more."""
        if self.max_bytes:
            counted = self._split(tokens.first_bytes(text, self.max_bytes))
            aligned = self._split(tokens.first_bytes(text, self.max_bytes, running_total=False))
        else:
            counted = aligned = self._split(text)
        return list(chain.from_iterable(counted)), aligned

    def _split(self, text: str) -> list[list[str]]:
        assert self.stemmer is not None
        lines = tokens.spaced_words(text, bool(self.unicode)).split("\n")
        return [list(tokens.stems(line.split(), self.stemmer)) for line in lines]

    def _combine(self, by_reference: Sequence[Sequence[Overlap]]) -> RougeScores:
        overlaps: Iterable[Overlap] = by_reference[0]
        if len(by_reference) > 1:
            overlaps = map(self._over_references, zip(*by_reference, strict=True), _RECALL_DIGITS)
        return RougeScores(*map(_score, overlaps))

    def _over_references(self, overlaps: Sequence[Overlap], digits: int) -> Overlap:
        if self.multi_reference == "average":
            return list(map(sum, zip(*overlaps, strict=True)))
        # The first of equals wins.
        return max(overlaps, key=lambda overlap: round(overlap[0] / max(overlap[2], 1), digits))


@lru_cache
def _for_language(rouge: Rouge, language: tokens.Language) -> Rouge:
    """Cached, since checking the options of a new scorer takes longer than scoring a pair."""
    stemmer = rouge.stemmer or ("wordnet" if language.is_english else "none")
    unicode = language.needs_unicode if rouge.unicode is None else rouge.unicode
    return replace(rouge, stemmer=stemmer, unicode=unicode)


@lru_cache(maxsize=1 << 16)
def _share(hits: int, size: int) -> float:
    """Cached, since rounding is slow and the same counts recur."""
    return round(hits / size, 5)


def _score(overlap: Overlap) -> Score:
    hits, summary_size, reference_size = overlap
    if not hits:
        return Score(0.0, 0.0, 0.0)
    p, r = _share(hits, summary_size), _share(hits, reference_size)
    return Score(p, r, round(2 * p * r / (p + r), 5) if p + r else 0.0)


class RougeMetric(Metric):
    """ROUGE-N and ROUGE-L, from 0 to 100."""

    measures: Mapping[str, Measure] = {
        f"rouge{n}": Measure(f"ROUGE-{n}", is_percent=True) for n in (*range(1, MAX_NGRAM + 1), "L")
    }
    has_parts = True

    def __init__(self, settings: "Settings") -> None:
        self.max_ngram = settings.max_ngram or 2
        names = [f"rouge{n}" for n in (*range(1, self.max_ngram + 1), "L")]
        self.measures = {name: RougeMetric.measures[name] for name in names}

    def scorer(self, corpus: Corpus) -> Rouge:
        """The one scorer for all systems, which suits the references."""
        assert corpus.references is not None
        rouge = _for_language(corpus.settings.rouge(), corpus.language)
        if corpus.settings.preset:
            check_ascii(rouge, corpus.references, "files2rouge")
            most = max(map(len, corpus.references.examples))
            if most > 1:
                raise CbsumError(
                    f"{corpus.references.path}: has up to {most} references an example, but "
                    "files2rouge takes one"
                )
        return replace(rouge, match_unknown=not corpus.masks_unknown)

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        rouge = self.scorer(corpus)
        summaries, references = corpus.pairs(run, corpus.settings.preset)
        numbers = chain.from_iterable(chain.from_iterable(rouge.score_many(summaries, references)))
        scores = np.fromiter(numbers, float).reshape(-1, 3, 3)
        columns = [scores[:, n] for n in range(min(self.max_ngram, 2))]
        for n in range(3, self.max_ngram + 1):
            pairs = zip(summaries, references, strict=True)
            columns.append(np.array([rouge.score_ngrams(*pair, n) for pair in pairs]))
        return Statistics(100 * np.hstack([*columns, scores[:, 2]]))

    def signature(self, corpus: Corpus) -> list[str]:
        parts = [*self.scorer(corpus).signature.split("|"), f"sentences:{corpus.sentence_rules()}"]
        return [*parts, f"eos:{corpus.settings.eos}"] if corpus.settings.eos else parts


def check_ascii(rouge: Rouge, references: Texts, program: str) -> None:
    """Refuse ``references`` that ``program``, which keeps only a to z, would garble."""
    if rouge.unicode:
        raise CbsumError(
            f"{references.path}: has many letters outside a-z, which {program} drops; "
            "use the built-in ROUGE, or give --no-unicode to drop them"
        )


class RewardFormula:
    """``--rl-reward``, such as ``0.5*rouge-2+0.5*my_module:my_function``. ROUGE is F1, 0 to 1."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self._measures: list[tuple[float, str]] = []
        self._functions: list[tuple[float, UserFunction]] = []
        for term in formula.replace(" ", "").split("+"):
            match = _REWARD_TERM.fullmatch(term)
            if not match:
                raise CbsumError(
                    f'--rl-reward: cannot read "{term}"; join terms such as rouge-l, 0.5*rouge-2 '
                    "and module:function with +"
                )
            weight, name = float(match[1] or 1), match[2]
            if is_own(name):
                with at_place("--rl-reward"):
                    self._functions.append((weight, UserFunction(name, "reward")))
            else:
                self._measures.append((weight, "rouge" + name[-1].upper()))

    @property
    def needs_articles(self) -> bool:
        return any(function.takes_article for _, function in self._functions)

    def rewards(
        self,
        rouge: Rouge,
        summaries: Sequence[str],
        references: Sequence[str],
        articles: Sequence[str],
    ) -> list[float]:
        """Each summary's reward. Texts have one sentence a line."""
        totals = [0.0] * len(summaries)
        all_scores = rouge.score_many(summaries, references) if self._measures else []
        for i, scores in enumerate(all_scores):
            totals[i] = sum(weight * getattr(scores, name).f for weight, name in self._measures)
        for weight, function in self._functions:
            for i, value in enumerate(function(summaries, references, articles)):
                totals[i] += weight * value
        return totals
