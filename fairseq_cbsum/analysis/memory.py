"""The memory test: is an encoder's final state for an article like that for its reference?"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.limits import MAX_MEMORY_PAIRS
from fairseq_cbsum.metrics.analyses import Memory
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import FilePath, Seeds, Source, read_corpus, runs_by_system
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import DEFAULTS, Settings
from fairseq_cbsum.metrics.significance import Array

if TYPE_CHECKING:
    from fairseq_cbsum.checkpoints.interface import Model

logger = logging.getLogger(__name__)

State = Literal["lstm", "cell", "bridge"]

_BATCH_SIZE = 32


def analyze_memory(
    models: Mapping[str, FilePath | Seeds],
    articles: Source,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    state: State = "lstm",
    device: str = "cpu",
    user_dir: FilePath | None = None,
) -> Comparison:
    """Measure how alike an encoder finds an article and its reference: ``cbsum analyze memory``.

    Args:
        models: Each system's checkpoint or exported model by its name, or ``Seeds`` of them.
        articles: The test set's articles: a file, a list, or a dictionary by id.
        references: Its references, if the file of the articles does not hold them.
        settings: The resampling, and the fields to read.
        state: "lstm" is the LSTM's last h and c, "cell" its c alone as in the paper, and "bridge"
            the decoders' first state. Of a Transformer, "lstm" is the mean of its encoder's output.
        device: Where the models run, such as "cpu" or "cuda:1".
        user_dir: A folder of Python code to import first, for models with parts of your own.
    """
    check_choice("state", state, get_args(State))
    corpus = read_corpus(None, settings, articles, articles if references is None else references)
    assert corpus.articles is not None
    assert corpus.references is not None
    path = corpus.articles.path
    texts = zip(corpus.articles.untagged(), corpus.references.summaries(), strict=True)
    pairs = [(article, summary) for article, summary in texts if article and summary]
    if not 2 <= len(pairs) <= MAX_MEMORY_PAIRS:
        raise CbsumError(
            f"{path}: has {len(pairs):,} articles with a reference, "
            f"but the test takes from 2 to {MAX_MEMORY_PAIRS:,}"
        )
    if left_out := len(corpus.ids) - len(pairs):
        logger.warning(f"{left_out} examples have no article or no reference, and are left out")

    def encode(model: "Model") -> tuple[Array, Array]:
        splitter, limit = model.splitter(), model.metadata.config.max_source_positions
        sources = [splitter.article(article, limit).words[:limit] for article, _ in pairs]
        targets = [splitter.summary(summary)[:limit] for _, summary in pairs]
        unknown = sum(map(model.count_unknown, sources)) / max(1, sum(map(len, sources)))
        if unknown > SUSPICIOUS_UNKNOWN:
            logger.warning(f"{model.path} does not know {unknown:.0%} of the words of {path}")
        return final_states(model, sources, state), final_states(model, targets, state)

    from fairseq_cbsum.checkpoints.interface import load

    files = {name: [str(run) for run in runs] for name, runs in runs_by_system(models).items()}
    systems = {
        name: [load(file, device, user_dir=user_dir) for file in runs]
        for name, runs in files.items()
    }
    return replace(evaluate(systems, corpus, [Memory(encode, len(pairs), state)]), files=files)


def final_states(model: "Model", texts: Sequence[Sequence[str]], state: State) -> Array:
    """[texts, width], the encoder's ``state`` after each of the ``texts``, which are words."""
    order = np.argsort([len(words) for words in texts], kind="stable")
    batches = []
    for start in range(0, len(order), _BATCH_SIZE):
        batch = [texts[index] for index in order[start : start + _BATCH_SIZE]]
        batches.append(model.encoder_state(batch, state).detach().cpu().double().numpy())
    return np.concatenate(batches)[order.argsort()]
