"""The GPU back end's comparison with the plain code, on the first real batch."""

import copy
import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.nn import Encoded, PointerDecoder, Targets
from fairseq_cbsum.nn.backend import gpu
from fairseq_cbsum.nn.search import SearchSettings, beam_search
from fairseq_cbsum.precision import precise, without_autocast

logger = logging.getLogger(__name__)

_ARTICLES, _WORDS = 16, 20
_SEARCH = SearchSettings(beam=3, min_len=3, max_len_b=4, no_repeat_ngram_size=2, unk_penalty=1)
# Of a tensor's norm, which leaves room for TensorFloat-32, and of the largest gradient's norm.
_RELATIVE, _FLOOR = 1e-2, 1e-5


def switch_on(switch: Any, decoder: PointerDecoder, encoded: Encoded) -> None:
    """Set ``switch.ops``, or raise. A copy of the decoder in 32 bits runs, and draws no number."""
    if not gpu.handles(encoded.h):
        return
    twin = copy.deepcopy(decoder).float().eval().requires_grad_()
    twin.embedding.float().eval().requires_grad_(False)
    twin.config = replace(twin.config, cbsum_bf16=False)
    words, lengths, *states = (x[:_ARTICLES] for x in encoded.detach())
    read = Encoded(words, lengths, *(precise(x).requires_grad_() for x in states))
    # The calls below must not come back here.
    switch.has_failed = True
    try:
        expected = _outcome(twin, read)
        switch.ops = gpu
        found = _outcome(twin, read)
    finally:
        switch.ops, switch.has_failed = None, False
        gpu.forget()
    floor = _FLOOR * max(float(x.norm()) for name, x in expected.items() if "gradient" in name)
    for name, wanted in expected.items():
        error, size = float((found[name] - wanted).norm()), float(wanted.norm())
        if not error <= _RELATIVE * size + floor:
            raise ArithmeticError(f"the {name} is off by {error:.2g}, with a norm of {size:.2g}")
    switch.ops = gpu
    logger.info("the GPU kernels agree with the plain code on the first batch, and are used")


def _outcome(decoder: PointerDecoder, encoded: Encoded) -> dict[str, Tensor]:
    """The articles' first words stand for summaries."""
    with torch.enable_grad(), without_autocast(encoded.h):
        scores = decoder.score(encoded, Targets.of(encoded.words[:, :_WORDS]))
        overlap = scores.steps.attention * scores.steps.coverage
        inputs = dict(decoder.named_parameters()) | {
            x: getattr(encoded, x) for x in ("states", "h", "c")
        }
        loss = (overlap.sum(dim=1) - scores.log_probs).mean()
        gradients = torch.autograd.grad(loss, [*inputs.values()], materialize_grads=True)
        found = beam_search([decoder], [encoded], _SEARCH)
    outcome = {f"gradient of {name}": x for name, x in zip(inputs, gradients, strict=True)}
    outcome["search's score"] = torch.tensor([best.score for best, *_ in found])
    outcome |= {"log-probability": scores.log_probs, "attention": scores.steps.attention}
    return {name: x.detach() for name, x in outcome.items()}
