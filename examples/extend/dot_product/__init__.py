"""Scaled dot-product attention in place of the additive kind.

fairseq-train data --user-dir examples/extend/dot_product --task cbsum --arch cbsum_dot ...
"""

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn import ModelConfig, PointerDecoder
from fairseq_cbsum.plugin import register_architecture


class DotProductDecoder(PointerDecoder):
    def build(self, config: ModelConfig) -> None:
        super().build(config)
        # Training in several processes needs a gradient for every weight, so unused ones must go.
        del self.v, self.w_c
        self.coverage_weight = nn.Parameter(torch.zeros(()))

    def scores(self, keys: Tensor, query: Tensor, coverage: Tensor) -> Tensor:
        """e_i = (W_h h_i) . (W_s s_t + b) / sqrt(width) + w cov_i"""
        return query @ keys.mT / keys.size(2) ** 0.5 + self.coverage_weight * coverage


register_architecture("cbsum_dot", base="cbsum_small", decoder=DotProductDecoder)
