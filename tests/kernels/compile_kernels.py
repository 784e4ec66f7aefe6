"""Compiles each Triton kernel, with the arguments that the paper's sizes give it."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from fairseq_cbsum.nn import ClosedBookSummarizer, ModelConfig, Targets, search
from fairseq_cbsum.nn.search import SearchSettings

TYPES = {torch.float32: "*fp32", torch.int64: "*i64", torch.bool: "*i1", int: "i32", float: "fp32"}
sources = {}


def record(kernel, *arguments, grid, warmup, **constants):
    kinds = [TYPES[getattr(x, "dtype", type(x))] for x in arguments]
    signature = dict(zip(kernel.arg_names, kinds, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    sources[kernel.fn.__name__] = ASTSource(kernel, signature, constants)
    # Nothing is computed, so what would be an index has to be made one.
    for x in arguments:
        if torch.is_tensor(x) and not x.is_floating_point():
            x.data.zero_()


JITFunction.run = record
model = ClosedBookSummarizer(ModelConfig(vocab_size=50, coverage=True, weight_init="scaled"))
vars(model.kernels).update(triton=True, loop=True, search=True, take=lambda *batch: True)
words = torch.full((1, 400), 9)
steps = model.decoder.teacher_force(model.encoder(words), Targets.of(words[:, :100]))
steps.context.sum().backward()
with torch.no_grad():
    encoded = model.encoder(words)
    decoding = search.Decoding([model.decoder], [encoded], words[0, :1] * 0, 4)
    constraints = search.Constraints(
        decoding, encoded, SearchSettings(no_repeat_ngram_size=3), None
    )
    search.Beams(constraints, torch.zeros(1, 1)).choose(decoding.next_word(words[0, :4]))
    decoding.advance(torch.arange(4), torch.arange(4), None)

for name, source in sources.items():
    for capability in (80, 89, 90):
        code = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm
        assert code["cubin"]
        assert ".f64" not in code["ptx"], f"{name} has a constant that 32 bits cannot hold"
        print(name, f"sm_{capability}")
