"""The whole method in plain torch: the model, its losses and its search.

``pointer_decoder`` has the equations of attention, coverage and p_gen. ``extended_vocabulary`` adds
an article's own words to the vocabulary. ``losses`` mixes the two decoders' losses by gamma.

Shapes in docstrings: B articles, S source positions, M summaries, T target positions, N real words
of those summaries, R rows being decoded (K for each article), V words in the model's vocabulary.
Words are dictionary ids everywhere. An id of V or more is a word outside the vocabulary.
"""

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder
from fairseq_cbsum.nn.encoder import Encoded, Encoder, EncoderStates
from fairseq_cbsum.nn.losses import Losses, LossSettings, cross_entropy
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.selector import Selector, SelectorScores
from fairseq_cbsum.nn.targets import Targets

__all__ = [
    "ClosedBookDecoder",
    "ClosedBookSummarizer",
    "Encoded",
    "Encoder",
    "EncoderStates",
    "LossSettings",
    "Losses",
    "ModelConfig",
    "PointerDecoder",
    "Selector",
    "SelectorScores",
    "Targets",
    "cross_entropy",
]
