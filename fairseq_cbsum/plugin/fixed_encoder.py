"""``--fixed-encoder``: a new decoder on the frozen encoder of another run."""

import logging
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.plugin.checkpoints import DataStamp, read_checkpoint, starting_checkpoint
from fairseq_cbsum.plugin.compat import whole_config
from fairseq_cbsum.plugin.model_flags import PLAIN, flag_name

logger = logging.getLogger(__name__)

# The bridge belongs to the encoder, so the decoder's width is bound too.
_BOUND = ("vocab_size", "embed_dim", "encoder_dim", "decoder_dim", "layers")


def take_fixed_encoder(summarizer: ClosedBookSummarizer, flags: Any) -> None:
    """Copy the encoder and its embedding, unless the run goes on from a checkpoint of its own."""
    path, config = flags.fixed_encoder, whole_config(flags)
    # This run's checkpoints hold the encoder, and must load without that file.
    config.model.fixed_encoder = None
    if start := starting_checkpoint(config.checkpoint)[0]:
        logger.info(f"the fixed encoder is the one in {start}; {path} is not read")
        return
    state = read_checkpoint(path)
    saved = PLAIN | state["cfg"]["model"]
    for name in _BOUND:
        if saved[name] != flags[name]:
            raise CbsumError(
                f"--fixed-encoder {path} has {flag_name(name)} {saved[name]}, "
                f"but this run has {flags[name]}"
            )
    theirs, ours = DataStamp.load(saved, path), DataStamp.load(flags, "this run")
    if theirs.fingerprint != ours.fingerprint:
        raise CbsumError(
            f"--fixed-encoder {path} was trained with the dictionary {theirs.dictionary}, "
            f"whose vocabulary is not that of {ours.dictionary}"
        )
    embedding = "frozen_embedding" if saved["frozen_encoder"] else "embedding"
    for module, name in ((summarizer.encoder, "encoder"), (summarizer.source_embedding, embedding)):
        weights = {key: state["model"][f"summarizer.{name}.{key}"] for key in module.state_dict()}
        module.load_state_dict(weights)
    logger.info(f"the encoder and its embedding are those of {path}, frozen")
