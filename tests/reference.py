"""The model written straight from its equations: one example and one word at a time.

It shares nothing with the package but the weights, and builds the whole extended distribution at
every step. The tests compare the package with it, and the benchmark times it.
"""

from typing import NamedTuple

import torch

BOS, PAD, EOS, UNK = 0, 1, 2, 3


def lstm_step(x, h, c, weights, prefix, suffix=""):
    w_ih, w_hh, b_ih, b_hh = (
        weights[f"{prefix}.{name}{suffix}"]
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    i, f, g, o = (w_ih @ x + b_ih + w_hh @ h + b_hh).chunk(4)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


class State(NamedTuple):
    h: torch.Tensor
    c: torch.Tensor
    context: torch.Tensor
    coverage: torch.Tensor
    lower: tuple  # the h and c of each layer below the top one


class Prediction(NamedTuple):
    p_attn: torch.Tensor  # over the vocabulary, then the article's own words
    attention: torch.Tensor
    p_gen: torch.Tensor
    state: State


class Reference:
    """One article, given as dictionary ids, as `model` reads it."""

    def __init__(self, model, article, decoder="decoder"):
        self.config, self.w = model.config, dict(model.named_parameters())
        self.decoder, self.pointer = decoder, not self.config.no_pointer
        size = self.config.vocab_size
        # Words outside the vocabulary get temporary ids, in order of first appearance.
        self.own_words = [w for w in dict.fromkeys(article) if w >= size and self.pointer]
        self.source = torch.tensor([self.extended_id(word) for word in article])
        is_frozen = self.config.frozen_encoder and not self.config.train_embedding
        inputs = self.embed(article, "frozen_" * is_frozen + "embedding")
        for lstm in ["lstm", *(f"upper.{i}" for i in range(self.config.layers - 1))]:
            ahead, (ahead_h, ahead_c) = self.read(inputs, lstm, "_l0")
            behind, (behind_h, behind_c) = self.read(inputs[::-1], lstm, "_l0_reverse")
            self.states = torch.cat([torch.stack(ahead), torch.stack(behind[::-1])], dim=1)
            inputs = self.states.unbind()
        self.keys = self.states @ self.w[f"{decoder}.W_h.weight"].t()
        self.final = torch.cat([ahead_h, behind_h]), torch.cat([ahead_c, behind_c])
        h = torch.relu(self.linear("encoder.bridge_h", self.final[0]))
        c = torch.relu(self.linear("encoder.bridge_c", self.final[1]))
        lower = ((h, c),) * (self.config.layers - 1)
        self.start = State(h, c, torch.zeros_like(self.states[0]), h.new_zeros(len(article)), lower)

    def linear(self, name, *inputs):
        return self.w[f"{name}.weight"] @ torch.cat(inputs) + self.w[f"{name}.bias"]

    def known(self, word):
        return word if word < self.config.vocab_size else UNK

    def embed(self, words, embedding="embedding"):
        return self.w[f"{embedding}.weight"][[self.known(word) for word in words]].unbind()

    def extended_id(self, word):
        if word in self.own_words:
            return self.config.vocab_size + self.own_words.index(word)
        return self.known(word)

    def word(self, extended_id):
        size = self.config.vocab_size
        return extended_id if extended_id < size else self.own_words[extended_id - size]

    def read(self, embedded, lstm, direction):
        h = c = embedded[0].new_zeros(self.config.encoder_dim)
        states = []
        for x in embedded:
            h, c = lstm_step(x, h, c, self.w, f"encoder.{lstm}", direction)
            states.append(h)
        return states, (h, c)

    def predict(self, embedded, state):
        own = self.decoder
        x = below = self.linear(f"{own}.input", embedded, state.context)
        lower = []
        for i, (h, c) in enumerate(state.lower):
            below, c = lstm_step(below, h, c, self.w, f"{own}.lower.{i}")
            lower.append((below, c))
        h, c = lstm_step(below, state.h, state.c, self.w, f"{own}.cell")
        features = self.keys + self.linear(f"{own}.W_s", c, h)
        if self.config.coverage and own == "decoder":
            features = features + torch.outer(state.coverage, self.w[f"{own}.w_c"])
        a = torch.softmax(torch.tanh(features) @ self.w[f"{own}.v"], dim=0)
        context = a @ self.states
        hidden = self.linear(f"{own}.output", h, context)
        p_attn = torch.softmax(self.linear(f"{own}.vocabulary", hidden), dim=0)
        p_gen = h.new_ones(())
        if self.pointer:
            p_gen = torch.sigmoid(self.linear(f"{own}.gate", context, c, h, x))[0]
            p_attn = torch.cat([p_gen * p_attn, h.new_zeros(len(self.own_words))])
            p_attn = p_attn.index_add(0, self.source, (1 - p_gen) * a)
        return Prediction(p_attn, a, p_gen, State(h, c, context, state.coverage + a, tuple(lower)))

    def losses(self, summary):
        """Each word's pointer, closed-book and coverage loss."""
        state, (h, c) = self.start, self.start[:2]
        pointer, closed_book, coverage = [], [], []
        for embedded, word in zip(self.embed([BOS, *summary[:-1]]), summary, strict=True):
            prediction = self.predict(embedded, state)
            pointer.append(-torch.log(prediction.p_attn[self.extended_id(word)]))
            coverage.append(torch.minimum(prediction.attention, state.coverage).sum())
            state = prediction.state
            if "closed_book.vocabulary.bias" in self.w:
                h, c = lstm_step(embedded, h, c, self.w, "closed_book.lstm", "_l0")
                p_cbdec = torch.softmax(self.linear("closed_book.vocabulary", h), dim=0)
                closed_book.append(-torch.log(p_cbdec[self.known(word)]))
        return [torch.stack(part) if part else 0 for part in (pointer, closed_book, coverage)]


def loss(model, articles, summaries, gamma, coverage_weight=1.0, per_token=False):
    """The batch's mean L_XE."""
    terms = []
    for article, summary in zip(articles, summaries, strict=True):
        pointer, closed_book, coverage = Reference(model, article).losses(summary)
        if model.second_pointer:
            closed_book = Reference(model, article, "second_pointer").losses(summary)[0]
        terms.append((1 - gamma) * pointer + gamma * closed_book)
        if model.config.coverage:
            terms[-1] = terms[-1] + coverage_weight * coverage
    return (torch.cat(terms) if per_token else torch.stack([t.mean() for t in terms])).mean()


@torch.no_grad()
def beam_search(model, article, beam, min_len, max_len, no_repeat=0):
    """(mean log-probability, words) of the finished summaries, best first."""
    reference = Reference(model, article)
    alive, finished = [(0.0, [], reference.start)], []
    while alive and len(finished) < beam:
        candidates = []
        for total, words, state in alive:
            prediction = reference.predict(reference.embed(words[-1:] or [BOS])[0], state)
            log_probs = prediction.p_attn.log()
            banned = [BOS, PAD] + [EOS] * (len(words) < min_len)
            for i in range(len(words) - no_repeat + 1) if no_repeat else ():
                if words[i : i + no_repeat - 1] == words[len(words) - no_repeat + 1 :]:
                    banned.append(reference.extended_id(words[i + no_repeat - 1]))
            allowed = log_probs.index_fill(0, torch.tensor(banned), -torch.inf)
            best = allowed.topk(min(2 * beam, len(allowed))).indices.tolist()
            best = [index for index in best if allowed[index] > -torch.inf]
            for index in best if best and len(words) < max_len else [EOS]:
                longer = [*words, reference.word(index)]
                candidates.append((total + float(log_probs[index]), longer, prediction.state))
        candidates.sort(key=lambda candidate: -candidate[0])
        finished += [(t / len(w), w) for t, w, _ in candidates[:beam] if w[-1] == EOS]
        alive = [candidate for candidate in candidates if candidate[1][-1] != EOS][:beam]
    return sorted(finished[:beam], reverse=True)
