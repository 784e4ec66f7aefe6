"""Tiny models of fairseq's own three families."""

_TRANSFORMER = (
    "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --decoder-embed-dim 16 "
    "--encoder-ffn-embed-dim 24 --decoder-ffn-embed-dim 24 --encoder-attention-heads 2 "
    "--decoder-attention-heads 2"
)
MODELS = {
    "transformer": f"--arch transformer_iwslt_de_en {_TRANSFORMER}",
    "bart": f"--arch bart_base {_TRANSFORMER}",
    "lstm": "--arch lstm --encoder-bidirectional --encoder-layers 2 --decoder-layers 2 "
    "--encoder-embed-dim 10 --encoder-hidden-size 7 --decoder-embed-dim 12 "
    "--decoder-hidden-size 16 --decoder-out-embed-dim 16",
}
