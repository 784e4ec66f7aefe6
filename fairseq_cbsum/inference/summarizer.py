"""``fairseq_cbsum.Summarizer``: raw text in, readable summaries out."""

import itertools
import os
import warnings
from collections.abc import Iterable
from typing import overload

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.engine import Engine
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.io.lines import MAX_LINE_CHARACTERS, too_large
from fairseq_cbsum.model.exported import NEWS_MODEL
from fairseq_cbsum.model.trained import TrainedModel


class Summarizer:
    """A trained model that summarizes raw text. Threads can share one, and it keeps no text.

    Args:
        model: A model that is already loaded. ``from_pretrained`` loads one.
    """

    def __init__(self, model: TrainedModel) -> None:
        self._engine = Engine(model)

    @classmethod
    def from_pretrained(
        cls,
        path: str | os.PathLike[str] = NEWS_MODEL,
        device: str | torch.device | None = None,
        *,
        user_dir: str | os.PathLike[str] | None = None,
    ) -> "Summarizer":
        """Load an exported model, a checkpoint, or the ``--save-dir`` of a finished training.

        Args:
            path: By default the small model of English news that comes with the package.
            device: Such as ``"cpu"`` or ``"cuda:1"``. By default it is a GPU if there is one.
            user_dir: A folder of Python code to import first, for a model with parts of your own.

        Raises:
            CbsumError: If the model is missing or damaged, or needs code that is not imported.
        """
        return cls(TrainedModel.load(path, device, user_dir=user_dir, second_decoder=False))

    @overload
    def summarize(  # type: ignore[overload-overlap]
        self,
        texts: str,
        *,
        min_len: int | None = ...,
        max_len: int | None = ...,
        beam: int = ...,
        no_repeat_ngram_size: int | None = ...,
        max_source_positions: int | None = ...,
        batch_size: int = ...,
        splice_penalty: int | None = ...,
    ) -> str: ...

    @overload
    def summarize(
        self,
        texts: Iterable[str],
        *,
        min_len: int | None = ...,
        max_len: int | None = ...,
        beam: int = ...,
        no_repeat_ngram_size: int | None = ...,
        max_source_positions: int | None = ...,
        batch_size: int = ...,
        splice_penalty: int | None = ...,
    ) -> list[str]: ...

    def summarize(
        self,
        texts: str | Iterable[str],
        *,
        min_len: int | None = None,
        max_len: int | None = None,
        beam: int = 4,
        no_repeat_ngram_size: int | None = None,
        max_source_positions: int | None = None,
        batch_size: int = 32,
        splice_penalty: int | None = None,
    ) -> str | list[str]:
        """One text's summary, or a list with the summary of each text. An empty text stays empty.

        Lengths count the model's words: punctuation too, and subwords if it has such. A
        ``UserWarning`` says when an article was truncated.

        Args:
            texts: Articles, as they are typed.
            min_len: The shortest summary. By default it comes from the training data, but is at
                most half of the article.
            max_len: The longest summary. By default it comes from the training data.
            beam: The width of the search.
            no_repeat_ngram_size: No run of this many words is written twice; 0 allows any. The
                default is 3, or 6 for subwords and characters.
            max_source_positions: How much of an article is read. By default as much as in training.
            batch_size: How many articles are summarized at a time.
            splice_penalty: The cost, in nats, of each word at which a summary leaves the article's
                sentences. By default it is the model's own, which is 0 for one that you train.

        Raises:
            CbsumError: If an option is out of range, or an item is not text or is too long.
        """
        options = Options(
            min_len,
            max_len,
            beam,
            no_repeat_ngram_size,
            max_source_positions,
            batch_size,
            splice_penalty,
        )
        every = [texts] if isinstance(texts, str | bytes) else texts
        if not isinstance(every, Iterable) or (
            hasattr(every, "keys") and not hasattr(every, "dtype")
        ):
            raise CbsumError(
                f"texts must be a text or a list of texts, not a {type(texts).__name__}"
            )
        found, is_truncated = [], False
        for summary in self._engine.run(itertools.starmap(_checked, enumerate(every)), options):
            found.append(summary.text)
            is_truncated |= summary.is_truncated
        if is_truncated:
            # The text is the same for every call, so that Python shows and remembers it once.
            warnings.warn(
                "an article is longer than the model reads, so only its start was summarized; "
                "max_source_positions sets how much",
                stacklevel=2,
            )
        return found[0] if isinstance(texts, str) else found


def _checked(index: int, text: object) -> str:
    if not isinstance(text, str):
        raise CbsumError(f"texts[{index}] must be a str, but is {type(text).__name__}")
    if len(text) > MAX_LINE_CHARACTERS:
        raise too_large(f"texts[{index}]", MAX_LINE_CHARACTERS)
    return text
