"""Replaced by ``summarizer.summarize_texts`` and ``summarizer.sentence_scores``."""

from typing import Any

from fairseq_cbsum.summarize import Options, summarizer


class Engine:
    def __init__(self, model: Any) -> None:
        self._model = model

    def run(self, texts: Any, options: Any) -> Any:
        return summarizer.summarize_texts(self._model, texts, Options(**options._asdict()))

    def sentence_scores(self, text: str) -> list[tuple[int, int, float]]:
        return summarizer.sentence_scores(self._model, text)
