"""A pretrained Hugging Face encoder under the pointer and closed-book decoders.

pip install transformers
fairseq-train data --user-dir examples/extend/pretrained_encoder --arch cbsum_minilm ...
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from fairseq.models import register_model
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from fairseq_cbsum.nn import Encoder, EncoderStates, ModelConfig
from fairseq_cbsum.plugin import CbsumModel, ModelFlags, flag, register_architecture


class PretrainedEncoder(Encoder):
    def build(self, config: ModelConfig) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(config.options["pretrained"])
        self.transformer = AutoModel.from_pretrained(config.options["pretrained"])
        self.transformer.pooler = None
        # A rate that suits new decoders would wreck pretrained weights.
        self.transformer.requires_grad_(config.options["tune_pretrained"])
        self.projection = nn.Linear(self.transformer.config.hidden_size, 2 * config.encoder_dim)

    def read(self, words: Tensor, lengths: Tensor, dictionary: Sequence[str]) -> EncoderStates:
        """The pointer copies whole words, so a word's state is the mean of its pieces' states."""
        rows = zip(words.tolist(), lengths.tolist(), strict=True)
        texts = [[dictionary[word] for word in row[:length]] for row, length in rows]
        limit = self.transformer.config.max_position_embeddings
        options = {"padding": True, "truncation": True, "max_length": limit}
        pieces = self.tokenizer(texts, is_split_into_words=True, return_tensors="pt", **options)
        owners = [[-1 if x is None else x for x in pieces.word_ids(i)] for i in range(len(texts))]
        hidden = self.transformer(**pieces.to(words.device)).last_hidden_state

        positions = torch.arange(words.size(1), device=words.device)
        belongs = (words.new_tensor(owners)[:, None] == positions[:, None]).to(hidden.dtype)
        states = self.projection(belongs / belongs.sum(dim=2, keepdim=True).clamp(min=1) @ hidden)
        # Of the whole article, the closed-book decoder sees only this mean.
        mean = (states * (positions < lengths[:, None])[..., None]).sum(dim=1) / lengths[:, None]
        return EncoderStates(states, h=mean, c=mean)


@dataclass
class PretrainedFlags(ModelFlags):
    pretrained: str = flag(
        "a name on the hub, or a folder", "sentence-transformers/all-MiniLM-L6-v2"
    )
    tune_pretrained: bool = flag("train the pretrained weights too", False)


@register_model("cbsum_pretrained", dataclass=PretrainedFlags)
class PretrainedModel(CbsumModel):
    """It is registered only for the sake of its flags."""


register_architecture(
    "cbsum_minilm", base="cbsum_small", model="cbsum_pretrained", encoder=PretrainedEncoder
)
