"""The one state that an encoder is left with after it has read a text."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fairseq_cbsum.analysis.models import TrainedModel
from fairseq_cbsum.metrics.significance import Array
from fairseq_cbsum.symbols import PAD

_BATCH = 32


class States(NamedTuple):
    vectors: Array  # (texts, width)
    unknown_share: float  # of the words that were read


def final_states(model: TrainedModel, texts: Sequence[Sequence[str]], state: str) -> States:
    """Both directions' last h and c ("lstm"), c alone, or what the "bridge" makes of them."""
    summarizer = model.summarizer
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    batches, read, unknown = [], 0, 0
    for start in range(0, len(order), _BATCH):
        source = model.source([texts[index] for index in order[start : start + _BATCH]])
        lengths = (source != PAD).sum(dim=1)
        if state == "bridge":
            _, _, h, c = summarizer.encode(source).encoded
        else:
            _, h, c = summarizer.encoder.read(summarizer.source_embedding(source), lengths)
        batches.append(c if state == "cell" else torch.cat([h, c], dim=1))
        read += int(lengths.sum())
        unknown += int((source >= summarizer.config.vocab_size).sum())
    vectors = torch.cat(batches)[torch.tensor(order).argsort()]
    return States(vectors.double().numpy(), unknown / read)
