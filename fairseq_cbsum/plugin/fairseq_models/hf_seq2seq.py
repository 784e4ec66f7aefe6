"""``--arch hf_seq2seq``: an encoder-decoder model of ``transformers``, as a model of fairseq.

The weights stay as they are. Only the ids of the control symbols change places, since fairseq
expects those at the start of the dictionary.
"""

import argparse
import inspect
from typing import Any

import torch
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
    register_model_architecture,
)
from torch import Tensor, nn

from fairseq_cbsum.checkpoints.metadata import FAIRSEQ_TASK, HF_ARCHITECTURE
from fairseq_cbsum.config import PAD
from fairseq_cbsum.errors import CbsumError, check_bounds

# Where a checkpoint's weights have the names that `transformers` gives them.
WEIGHTS_PREFIX = "decoder.network."
# For a model with relative positions, such as T5.
_ANY_LENGTH = 100_000

EncoderOut = dict[str, list[Tensor]]


@register_model(HF_ARCHITECTURE)
class HfSeq2Seq(FairseqEncoderDecoderModel):
    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        about = "a model of transformers: its name on the hub, or its folder"
        parser.add_argument("--pretrained", metavar="NAME_OR_FOLDER", default=None, help=about)
        about = "text before each article (default: the model's own, such as 'summarize: ')"
        parser.add_argument("--source-prefix", metavar="TEXT", default=None, help=about)
        about = "in place of the model's own"
        parser.add_argument("--dropout", metavar="P", type=float, default=None, help=about)

    @classmethod
    def build_model(cls, args: Any, task: Any) -> "HfSeq2Seq":
        """``task`` is a ``PretrainedVocabulary``."""
        if not hasattr(task, "build_network"):
            raise CbsumError(f"--arch {HF_ARCHITECTURE} needs --task {FAIRSEQ_TASK}")
        check_bounds("--dropout", args.dropout, 0, 1)
        network = task.build_network(args.dropout)
        # fairseq's trainer would log each missing bias as a weight that is shared with the others.
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and layer.bias is None:
                del layer.bias
                layer.bias = None
        model = cls(HfEncoder(network, task), HfDecoder(network, task))
        # The closed-book decoder takes its sizes from these.
        args.encoder_embed_dim = network.get_input_embeddings().embedding_dim
        args.decoder_embed_dim = network.get_decoder().get_input_embeddings().embedding_dim
        return model


@register_model_architecture(HF_ARCHITECTURE, HF_ARCHITECTURE)
def _architecture(args: Any) -> None:
    """All sizes come with the pretrained model."""


class HfEncoder(FairseqEncoder):
    def __init__(self, network: Any, vocabulary: Any) -> None:
        super().__init__(vocabulary.source_dictionary)
        # The decoder owns the whole network, so that a checkpoint has each weight once.
        self.__dict__["network"] = network
        self.register_buffer("own_ids", torch.tensor(vocabulary.own_ids), persistent=False)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> EncoderOut:
        is_word = src_tokens != PAD
        encoder = self.network.get_encoder()
        states = encoder(input_ids=self.own_ids[src_tokens], attention_mask=is_word.long())[0]
        return {"encoder_out": [states.transpose(0, 1)], "encoder_padding_mask": [~is_word]}

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        states = encoder_out["encoder_out"][0].transpose(0, 1)[new_order]
        is_padding = encoder_out["encoder_padding_mask"][0][new_order]
        return {"encoder_out": [states.transpose(0, 1)], "encoder_padding_mask": [is_padding]}

    def max_positions(self) -> int:
        return positions(self.network.config, "encoder")


class HfDecoder(FairseqIncrementalDecoder):
    def __init__(self, network: Any, vocabulary: Any) -> None:
        super().__init__(vocabulary.target_dictionary)
        self.network, self._start = network, vocabulary.decoder_start
        # transformers 5 has renamed this argument.
        arguments = inspect.signature(network.forward).parameters
        self._cache = "cache" if "cache" in arguments else "past_key_values"
        own_ids = torch.tensor(vocabulary.own_ids)
        moved = (own_ids != torch.arange(len(own_ids))).nonzero()[:, 0]
        self.register_buffer("own_ids", own_ids, persistent=False)
        self.register_buffer("moved", moved, persistent=False)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: dict[str, Any] | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        """The logits [B, T, V], or with an ``incremental_state`` only those of the last step."""
        from transformers.modeling_outputs import BaseModelOutput

        previous, state = self.own_ids[prev_output_tokens], incremental_state
        previous[:, 0] = self._start
        output = self.network(
            encoder_outputs=BaseModelOutput(encoder_out["encoder_out"][0].transpose(0, 1)),
            attention_mask=(~encoder_out["encoder_padding_mask"][0]).long(),
            decoder_input_ids=previous if state is None else previous[:, -1:],
            use_cache=state is not None,
            **{self._cache: state.get("cache") if state else None},
        )
        if state is not None:
            state["cache"], state["rows"] = output[self._cache], len(previous)
        logits = output.logits
        if len(self.moved):
            logits[..., self.moved] = logits[..., self.own_ids[self.moved]]
        return logits, None

    def reorder_incremental_state(self, state: dict[str, Any], new_order: Tensor) -> None:
        state["cache"].self_attention_cache.reorder_cache(new_order)
        # Until an article leaves the batch, rows only change places with others of their article.
        if len(new_order) != state["rows"]:
            state["cache"].cross_attention_cache.reorder_cache(new_order)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """For the closed-book decoder. Unnormalised, T5's embeddings would saturate its gates."""
        embedded = self.network.get_decoder().get_input_embeddings()(self.own_ids[tokens])
        return nn.functional.layer_norm(embedded, embedded.shape[-1:])

    def max_positions(self) -> int:
        return positions(self.network.config, "decoder")


def positions(config: Any, side: str) -> int:
    """The most ids that the ``side`` of a model with this ``config`` of ``transformers`` takes."""
    config = getattr(config, side, config)
    most = getattr(config, "max_position_embeddings", _ANY_LENGTH)
    return int(getattr(config, f"max_{side}_position_embeddings", most))
