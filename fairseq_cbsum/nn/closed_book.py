"""The closed-book decoder: no attention and no pointer, so the encoder has to remember."""

from torch import Tensor, nn

from fairseq_cbsum.ops.lstm import run_lstm


class ClosedBookDecoder(nn.Module):
    """Predicts a summary from one fixed-size state and the summary so far. Training only."""

    def __init__(self, embed_dim: int, hidden_dim: int, vocab_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(embed_dim, hidden_dim)
        self.vocabulary = nn.Linear(hidden_dim, vocab_size)

    def forward(self, embedded: Tensor, lengths: Tensor, h: Tensor, c: Tensor) -> Tensor:
        """Features [B, T, hidden_dim], of which P_cbdec = softmax(vocabulary(features)).

        ``embedded`` is [B, T, embed_dim], the previous words, and ``lengths`` is [B].
        ``h`` and ``c`` are [B, hidden_dim].
        """
        return run_lstm(self.lstm, embedded, lengths, (h, c))[0]
