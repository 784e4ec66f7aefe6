"""Pretrained word vectors, from GloVe's or word2vec's text format."""

import logging

import numpy as np
import torch
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Vocabulary
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import read_lines

logger = logging.getLogger(__name__)


@torch.no_grad()
def load_embeddings(path: str, words: WordList, weight: Tensor) -> None:
    """Copy the vectors of the vocabulary's words into ``weight`` [V, E]; others keep their own."""
    (vocab_size, width), ids = weight.shape, Vocabulary(words).ids
    found: set[int] = set()
    checked = False
    for number, text in read_lines(path):
        word, _, rest = text.strip(" \t").replace("\t", " ").partition(" ")
        is_header = number == 1 and word.isdecimal() and rest.isdecimal()
        index = ids.get(word, vocab_size)
        wanted = index < vocab_size and index not in found
        if is_header or not word or (checked and not wanted):
            continue
        fields = rest.split()
        # A few of GloVe's entries, such as ". . .", hold spaces; they are no word of ours.
        if checked and len(fields) > width and not _is_number(fields[0]):
            continue
        if len(fields) != width:
            raise CbsumError(
                f"{path}, line {number}: {len(fields)} numbers, but --embed-dim is {width}"
            )
        if not all(map(_is_number, fields)):
            raise CbsumError(f"{path}, line {number}: the vector is not all finite numbers")
        checked = True
        if wanted:
            weight[index] = torch.from_numpy(np.array(fields, dtype=np.float32))
            found.add(index)
    if not found:
        raise CbsumError(f"{path}: has none of the vocabulary's words")
    logger.info(f"{path}: vectors for {len(found):,} of the vocabulary's {vocab_size:,} words")


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
