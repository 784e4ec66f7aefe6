"""A corpus made ready for ROUGE, METEOR and users' own metrics."""

import re
from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.pairing import Texts
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.corpus import Corpus, Source, Systems, read_corpus
from fairseq_cbsum.metrics.functions import UserFunction
from fairseq_cbsum.metrics.meteor import Meteor
from fairseq_cbsum.metrics.perl_rouge import check_perl
from fairseq_cbsum.metrics.settings import METRICS, Settings
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.words import language_of, mask_unknown, wordnet_exceptions
from fairseq_cbsum.text.markup import with_brackets_of
from fairseq_cbsum.text.sentences import Rule, is_tagged

Sentences = Rule | Literal["auto", "files2rouge", "eos"]


class Evaluation:
    """Scores the runs in ``systems``, all with the ROUGE that suits the references."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        assert corpus.references is not None
        self.references, self.systems = corpus.references, corpus.systems
        self.corpus, self.settings, self.functions = corpus, settings, own_metrics(settings)
        references = list(self.references.texts())
        if not any(references):
            raise CbsumError(f"{self.references.path}: all of its references are blank")
        self.rouge = settings.rouge().for_references(references)
        if "meteor" in settings.metrics and not language_of(references).is_english:
            raise CbsumError(
                f"{self.references.path}: is not English, and meteor knows only English stems and "
                "synonyms; --metrics meteor-exact uses none"
            )
        if settings.preset:
            self.require_ascii("files2rouge")
        else:
            self.systems = {
                name: [x.with_texts(with_brackets_of(references, [*x.texts()])) for x in runs]
                for name, runs in self.systems.items()
            }
        has_unknown = not settings.preset and any("<unk>" in text for text in references)
        if has_unknown or any(file.format == "fairseq" for file in corpus.files):
            # Masking here makes the rule hold for the outside programs too.
            self.rouge = replace(self.rouge, match_unknown=False)
            self.references = _masked(self.references, reference=True)
            self.systems = {
                name: [_masked(run, reference=False) for run in runs]
                for name, runs in self.systems.items()
            }
        self.runs = [run for runs in self.systems.values() for run in runs]
        self._most_references = max(map(len, self.references.examples))
        if settings.preset and self._most_references > 1:
            raise CbsumError(
                f"{self.references.path}: has up to {self._most_references} references an "
                "example, but files2rouge takes one"
            )
        self._eos = re.compile(rf" ?(?<!\S){re.escape(settings.eos or '')}(?!\S) ?")
        if settings.eos and not settings.preset:
            texts = (text for file in (self.references, *self.runs) for text in file.texts())
            if not any(self._eos.search(text) or is_tagged(text) for text in texts):
                raise CbsumError(f"--eos {settings.eos}: no summary or reference has this token")

    @classmethod
    def read(
        cls, systems: Systems, references: Source, articles: Source | None, settings: Settings
    ) -> "Evaluation":
        """Read the texts. ``articles`` are read only if a metric takes them."""
        readers = [
            name for name, function in own_metrics(settings).items() if function.takes_article
        ]
        if readers and articles is None:
            raise CbsumError(f"the metric {readers[0]} takes the article; give --articles FILE")
        return cls(
            read_corpus(systems, settings, articles if readers else None, references), settings
        )

    def require_ascii(self, program: str) -> None:
        """Refuse references that ``program``, which keeps only a to z, would garble."""
        if self.rouge.unicode and "rouge" in self.settings.metrics:
            raise CbsumError(
                f"{self.references.path}: has many letters outside a-z, which {program} drops; "
                "use the built-in ROUGE, or give --no-unicode to drop them"
            )

    def signature(self, *extras: str) -> str:
        """The settings, what was found in the files, and ``extras``."""
        parts, metrics = [], self.settings.metrics
        if "rouge" in metrics:
            systems = ",".join(dict.fromkeys(map(self._rule_name, self.runs)))
            rules = f"{systems}/{self._rule_name(self.references)}"
            parts += [self.rouge.signature, f"sentences:{rules}"]
            parts += [f"eos:{self.settings.eos}"] if self.settings.eos else []
        parts += [f"{name}:1.5-en-norm" for name in metrics if name in list(METRICS)[1:]]
        parts += [f"metric:{name}" for name in self.functions]
        sides = [x for x in ("reference", "summary") if vars(self.settings)[f"ignore_empty_{x}"]]
        parts += [f"ignore-empty:{'+'.join(sides)}"] if sides else []
        if "rouge" not in metrics and not self.rouge.match_unknown:
            parts.append("unk:no-match")
        fewest, most = min(map(len, self.references.examples)), self._most_references
        parts.append(f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}")
        return "|".join([*parts, *extras, f"cbsum:{__version__}"])

    def rouge_input(self, run: Texts) -> tuple[list[str], list[list[str]]]:
        """The run's summaries and their references, one sentence a line."""
        return [text for (text,) in self._split(run)], self._split(self.references)

    def statistics(self, run: Texts, metric: str) -> Statistics:
        """ROUGE has P, R and F of each of its measures. All but a user's run from 0 to 100."""
        if metric in self.functions:
            return self._own_statistics(run, self.functions[metric])
        if metric != "rouge":
            return METRICS[metric]().statistics(run, self.corpus)
        texts, most = self.rouge_input(run), self.settings.max_ngram or 2
        scores = np.array([(*one, *two, *lcs) for one, two, lcs in self.rouge.score_many(*texts)])
        pairs = list(zip(*texts, strict=True))
        longer = ([self.rouge.score_ngrams(*pair, n) for pair in pairs] for n in range(3, most + 1))
        columns = [scores[:, : 3 * min(most, 2)], *map(np.array, longer), scores[:, 6:]]
        return Statistics(100 * np.hstack(columns))

    def _own_statistics(self, run: Texts, function: UserFunction) -> Statistics:
        """With several references, a summary takes its best value."""
        split = Texts.in_sentences if self.settings.preset else self._split
        summaries, references, ids = split(run), split(self.references), self.corpus.ids
        articles = self.corpus.articles.untagged() if self.corpus.articles else [""] * len(ids)
        examples = zip(summaries, references, articles, ids, strict=True)
        pairs = [(ours, x, *rest) for (ours,), theirs, *rest in examples for x in theirs]
        values, best = (
            iter(function(*zip(*pairs, strict=True))),
            min if function.lower_is_better else max,
        )
        return Statistics(np.array([[best(islice(values, len(theirs)))] for theirs in references]))

    def _rule(self, file: Texts) -> Sentences:
        if self.settings.preset:
            return self.settings.preset
        if self.settings.eos and any(map(self._eos.search, file.texts())):
            return "eos"
        return self.settings.sentences or "auto"

    def _split(self, file: Texts) -> list[list[str]]:
        rule, eos = self._rule(file), self.settings.eos
        if rule == "files2rouge":
            return [[files2rouge.tool_sentences(x, eos) for x in texts] for texts in file.examples]
        if rule == "eos":
            examples = file.in_sentences("lines")
            return [[self._eos.sub("\n", x).strip() for x in texts] for texts in examples]
        return file.in_sentences(rule)

    def _rule_name(self, file: Texts) -> str:
        rule = self._rule(file)
        return file.sentence_rules() if rule == "auto" else rule


def check_metrics(settings: Settings, import_code: bool = True, engine: str = "builtin") -> None:
    """Refuse metrics that could not run, before anything is trained or decoded for them.

    A user's function is loaded only with ``import_code``.
    """
    if "rouge" in settings.metrics and settings.rouge().stemmer in (None, "wordnet"):
        wordnet_exceptions()
    if "rouge" in settings.metrics and engine == "perl":
        check_perl()
    if {"meteor", "meteor-exact"} & set(settings.metrics):
        Meteor().check()
    if import_code:
        own_metrics(settings)


def own_metrics(settings: Settings) -> dict[str, UserFunction]:
    """Import the user's functions among the metrics of ``settings``."""
    return {name: UserFunction(name, "metric") for name in settings.metrics if name not in METRICS}


def _masked(file: Texts, *, reference: bool) -> Texts:
    return file.with_texts(mask_unknown(text, reference=reference) for text in file.texts())
