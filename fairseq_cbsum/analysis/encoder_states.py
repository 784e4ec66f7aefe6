"""The one state that an encoder is left with after it has read a text."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.metrics.significance import Array
from fairseq_cbsum.summarize.loading import AnyModel
from fairseq_cbsum.symbols import PAD

Texts = Sequence[Sequence[str]]

_BATCH = 32


class States(NamedTuple):
    vectors: Array  # (texts, width)
    unknown_share: float  # of the words that were read


@torch.no_grad()
def final_states(model: AnyModel, texts: Texts, state: str) -> States:
    """Both directions' last h and c ("lstm"), c alone ("cell"), or the "bridge"'s output.

    Of a stock model, "lstm" is the vector that its closed-book decoder sees.
    """
    limit, known = model.description.config.max_source_positions, model.vocabulary.ids
    texts = [text[:limit] for text in texts]
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    batches = []
    for start in range(0, len(order), _BATCH):
        some = [texts[index] for index in order[start : start + _BATCH]]
        batches.append(
            _states(model, some, state)
            if isinstance(model, TrainedModel)
            else model.memory(some, state)
        )
    vectors = torch.cat(batches).cpu()[torch.tensor(order).argsort()]
    unknown = sum(word not in known for text in texts for word in text)
    return States(vectors.double().numpy(), unknown / max(1, sum(map(len, texts))))


def _states(model: TrainedModel, texts: Texts, state: str) -> Tensor:
    encoder, (source, dictionary) = model.network.encoder, model.batch(texts)
    lengths = (source != PAD).sum(dim=1)
    found = (encoder if state == "bridge" else encoder.read)(source, lengths, dictionary)
    return found.c if state == "cell" else torch.cat([found.h, found.c], dim=1)
