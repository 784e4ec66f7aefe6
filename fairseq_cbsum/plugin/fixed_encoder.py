"""``--fixed-encoder``: a new decoder on the frozen encoder of another run."""

import logging
from pathlib import Path

from fairseq_cbsum.checkpoints.checkpoint import Metadata, read_checkpoint, summarizer_weights
from fairseq_cbsum.checkpoints.model import load_weights
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import ClosedBookSummarizer
from fairseq_cbsum.plugin.continuation import first_difference

logger = logging.getLogger(__name__)

# The bridge belongs to the encoder, so the decoder's width is bound too.
_BOUND = ("vocab_size", "embed_dim", "encoder_dim", "decoder_dim", "layers", "word_counts")


def take_fixed_encoder(summarizer: ClosedBookSummarizer, path: str, ours: Metadata) -> None:
    """Copy the encoder of the checkpoint ``path``, and its embedding unless ours is trained."""
    state = read_checkpoint(path)
    flags, weights = state["cfg"]["model"], summarizer_weights(state, Path(path))
    if difference := first_difference(ModelConfig.from_flags(flags), summarizer.config, _BOUND):
        raise CbsumError(f"--fixed-encoder {path} {difference}")
    if (theirs := Metadata.of(flags, path)).fingerprint != ours.fingerprint:
        raise CbsumError(
            f"--fixed-encoder {path} was trained with the dictionary {theirs.dictionary}, "
            f"whose vocabulary is not that of {ours.dictionary}"
        )
    encoder = {x.removeprefix("encoder."): weights[x] for x in weights if x.startswith("encoder.")}
    load_weights(summarizer.encoder, encoder, Path(path))
    if not summarizer.config.train_embedding:
        embedding = weights.get("frozen_embedding.weight", weights["embedding.weight"])
        summarizer.encoder.embedding.load_state_dict({"weight": embedding})
    logger.info(f"the encoder is that of {path}, frozen")
