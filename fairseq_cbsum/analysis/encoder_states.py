"""The one state that an encoder is left with after it has read a text."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fairseq_cbsum.metrics.significance import Array
from fairseq_cbsum.model.trained import TrainedModel
from fairseq_cbsum.symbols import PAD

_BATCH = 32


class States(NamedTuple):
    vectors: Array  # (texts, width)
    unknown_share: float  # of the words that were read


@torch.no_grad()
def final_states(model: TrainedModel, texts: Sequence[Sequence[str]], state: str) -> States:
    """Both directions' last h and c ("lstm"), c alone ("cell"), or the "bridge"'s output."""
    encoder, config = model.network.encoder, model.description.config
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    batches, read, unknown = [], 0, 0
    for start in range(0, len(order), _BATCH):
        some = (texts[i][: config.max_source_positions] for i in order[start : start + _BATCH])
        source, dictionary = model.batch(some)
        lengths = (source != PAD).sum(dim=1)
        found = (encoder if state == "bridge" else encoder.read)(source, lengths, dictionary)
        batches.append(found.c if state == "cell" else torch.cat([found.h, found.c], dim=1))
        read += int(lengths.sum())
        unknown += int((source >= config.vocab_size).sum())
    vectors = torch.cat(batches).cpu()[torch.tensor(order).argsort()]
    return States(vectors.double().numpy(), unknown / read)
