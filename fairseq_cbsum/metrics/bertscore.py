"""BERTScore (Zhang et al., 2020), as the library ``bert-score`` computes it."""

import functools
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.metrics.corpus import Corpus, Source, read_corpus
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.significance import Statistics

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

_EXAMPLES_A_CALL = 256  # The library holds all of a call's embeddings in memory.


class BertScore(Metric):
    """100 times the library's F1, or ``in_parts`` its precision, recall and F1."""

    measures: Mapping[str, Measure] = {"bertscore": Measure("BERTScore", group="bertscore")}
    needs_raw_text = True
    _settings: "Settings"

    def __init__(self, in_parts: bool = False) -> None:
        if in_parts:
            self.measures = {f"bertscore_{x}": BertScore.measures["bertscore"] for x in "prf"}

    @classmethod
    def from_settings(cls, settings: "Settings") -> "BertScore":
        metric = cls()
        metric._settings, metric.model = settings, settings.bertscore_model
        return metric

    def load(self, references: Source) -> None:
        self.scorer(read_corpus(None, self._settings, references=references))

    def check(self) -> None:
        if not find_spec("bert_score"):
            raise CbsumError("--metrics bertscore needs a library; run: pip install bert-score")

    def scorer(self, corpus: Corpus) -> Any:
        """The library's scorer, with the model that the settings name or the language has."""
        self.check()
        lang = corpus.settings.lang or ("en" if corpus.language.is_english else "other")
        return _load(corpus.settings.bertscore_model, corpus.settings.bertscore_layer, lang)

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        assert corpus.references is not None
        summaries, references = _texts(run, corpus), _texts(corpus.references, corpus)
        scored = [i for i in range(len(summaries)) if summaries[i] and references[i]]
        scorer, rows = self.scorer(corpus), np.zeros((len(summaries), 3))
        for start in range(0, len(scored), _EXAMPLES_A_CALL):
            some = scored[start : start + _EXAMPLES_A_CALL]
            parts = scorer.score([summaries[i][0] for i in some], [references[i] for i in some])
            rows[some] = np.column_stack([part.tolist() for part in parts])
        return Statistics(100 * rows[:, -len(self.measures) :])

    def signature(self, corpus: Corpus) -> list[str]:
        return [f"bertscore:{self.scorer(corpus).hash}"]


def _texts(file: Texts, corpus: Corpus) -> list[list[str]]:
    """Without the blank ones, which the library gives 0, but fails on under transformers 5."""
    examples, separator = corpus.raw(file).examples, " " if corpus.detokenizes else "\n"
    return [[x.replace("\n", separator) for x in texts if x.strip()] for texts in examples]


@functools.lru_cache(maxsize=1)
def _load(name: str | None, layer: int | None, lang: str) -> Any:
    from bert_score import BERTScorer, utils
    from transformers import AutoConfig

    name, layers = name or utils.lang2model[lang], utils.model2layers
    # The table has the names from before each model had an owner.
    layer = layer or layers.get(name) or layers.get(name.rpartition("/")[2])
    if layer is None:
        raise CbsumError(f"bert-score knows no best layer of {name}; give --bertscore-layer")
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if "t5" in name and "t5" not in config.model_type:
            raise ValueError('bert-score takes a model with "t5" in its path for T5; move it')
        scorer = BERTScorer(name, layer)
    except Exception as error:
        raise CbsumError(f"cannot load {name} for BERTScore (--bertscore-model): {error}") from None
    # A tokenizer may state no limit, at which the library overflows. RoBERTa reserves 2 positions.
    positions = getattr(config, "max_position_embeddings", 512)
    if 0 < positions < scorer._tokenizer.model_max_length:
        scorer._tokenizer.model_max_length = positions - 2
    return scorer
