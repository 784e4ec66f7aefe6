"""A second decoder that has to name the summary's words, in any order, from the final state.

fairseq-train data --user-dir examples/extend/bag_of_words --task cbsum --arch cbsum_bow ...
"""

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn import ClosedBookDecoder, Encoded, ModelConfig, Targets
from fairseq_cbsum.plugin import register_architecture


class BagOfWordsDecoder(ClosedBookDecoder):
    def build(self, config: ModelConfig) -> None:
        self.hidden = nn.Linear(2 * config.decoder_dim, config.output_dim)
        self.vocabulary = nn.Linear(config.output_dim, config.vocab_size)

    def forward(self, embedded: Tensor, encoded: Encoded, targets: Targets) -> Tensor:
        """It ignores the words so far, so each word of a summary has the same features."""
        features = torch.tanh(self.hidden(torch.cat([encoded.h, encoded.c], dim=1)))
        return features[targets.article_of_word()]


register_architecture("cbsum_bow", base="cbsum_small", closed_book=BagOfWordsDecoder)
