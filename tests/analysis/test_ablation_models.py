"""The ablations' equations, and exactly which weights each loss reaches."""

import copy

import pytest
import torch
from omegaconf import OmegaConf

import reference
import tiny
from fairseq_cbsum.config import BOS, EOS
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.plugin.model import ModelFlags, complete, model_config

ARTICLES, SUMMARIES = tiny.make_texts(1, [9, 4, 7]), tiny.make_texts(1, [3, 6, 5], end=True)
PAPERS_FIXED = {"frozen_encoder": True, "train_embedding": True}
SECOND_POINTER = {"second_decoder": "pointer"}


def gradients(model, articles=ARTICLES, summaries=SUMMARIES, **settings):
    model.zero_grad()
    tiny.losses(model, articles, summaries, **settings).total.backward()
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
        for name, weight in model.named_parameters()
    }


def of_second_loss(model, **settings):
    return gradients(model, gamma=1.0, coverage_weight=0.0, **settings)


def names(model, *parts):
    """Every weight that can be trained in these parts of the model."""
    found = {name for name, _ in model.named_parameters() if name.split(".")[0] in parts}
    return found - {"second_pointer.w_c"}


def reached(gradients):
    return {name for name, gradient in gradients.items() if gradient.any()}


@pytest.mark.parametrize(
    "changes",
    [
        {"layers": 2},
        {"layers": 3, **SECOND_POINTER},
        SECOND_POINTER,
        {"frozen_encoder": True},
        PAPERS_FIXED,
    ],
    ids=[
        "2 layers",
        "3 layers and pointer",
        "second pointer",
        "frozen",
        "frozen over a new embedding",
    ],
)
def test_loss_and_gradients_are_the_references(changes, device):
    model = tiny.make_model(**changes)
    tiny.assert_matches_reference(model, ARTICLES, SUMMARIES, device, gamma=0.4)


def test_the_search_carries_every_layers_state():
    model, settings = tiny.make_model(layers=2), SearchSettings(beam=3, min_len=3, max_len_b=7)
    found = search.beam_search(*tiny.encode([model], tiny.padded(ARTICLES)), settings)
    for article, hypotheses in zip(ARTICLES, found, strict=True):
        expected = reference.beam_search(model, article, 3, 3, 7)
        assert [h.words.tolist() for h in hypotheses] == [words for _, words in expected]
        assert [h.score for h in hypotheses] == pytest.approx([s for s, _ in expected], abs=1e-4)


@pytest.mark.parametrize("second", ["closed_book", "second_pointer"])
@pytest.mark.parametrize(
    ("cut", "frozen", "by_pointer_loss", "by_second_loss"),
    [
        (None, False, ["embedding", "encoder"], ["embedding", "encoder"]),
        ("encoder", False, ["embedding", "encoder"], ["embedding"]),
        ("embedding", False, ["embedding", "encoder"], ["embedding", "encoder"]),
        (None, True, ["embedding"], ["embedding"]),
        ("embedding", True, ["embedding"], []),
    ],
)
def test_which_weights_get_which_gradient(second, cut, frozen, by_pointer_loss, by_second_loss):
    model = tiny.make_model(
        frozen_encoder=frozen, **SECOND_POINTER if second == "second_pointer" else {}
    )
    pointer, other = gradients(model, gamma=0.0), of_second_loss(model, gradient_cut=cut)
    assert reached(pointer) == names(model, "decoder", *by_pointer_loss)
    assert reached(other) == names(model, second, *by_second_loss)
    # No cut touches the pointer decoder's gradient: the mix is the two put together.
    mixed = gradients(model, gamma=0.25, coverage_weight=0.75, gradient_cut=cut)
    for name, gradient in mixed.items():
        tiny.assert_equal_enough(gradient, 0.75 * pointer[name] + 0.25 * other[name], name)


@pytest.mark.parametrize(
    ("cut", "moved_parts", "moved_words"),
    [
        (None, ["encoder", "closed_book"], {4, 5, 6, BOS, 7, 8}),
        ("encoder", ["closed_book"], {BOS, 7, 8}),
        ("embedding", ["encoder", "closed_book"], {4, 5, 6}),
    ],
)
def test_an_update_by_the_closed_book_loss_leaves_the_rest_bit_for_bit(
    cut, moved_parts, moved_words
):
    model = tiny.make_model()
    before = copy.deepcopy(model.state_dict())
    of_second_loss(model, articles=[[4, 5, 6]], summaries=[[7, 8, EOS]], gradient_cut=cut)
    torch.optim.Adam(model.parameters()).step()
    changes = {name: weight != before[name] for name, weight in model.state_dict().items()}
    assert reached(changes) == names(model, "embedding", *moved_parts)
    assert set(changes["embedding.weight"].any(dim=1).nonzero()[:, 0].tolist()) == moved_words


def test_the_two_cuts_share_the_whole_gradient_out():
    model = tiny.make_model()
    whole, one, two = (
        of_second_loss(model, gradient_cut=c) for c in (None, "encoder", "embedding")
    )
    for name in names(model, "closed_book"):
        assert torch.equal(one[name], whole[name])
    for name in names(model, "closed_book", "encoder"):
        assert torch.equal(two[name], whole[name])
    shared = "embedding.weight"
    tiny.assert_equal_enough(one[shared] + two[shared], whole[shared])


def parameters(architecture, second_decoder):
    flags = OmegaConf.structured(ModelFlags(_name=architecture, has_closed_book=second_decoder))
    complete(flags)
    with torch.device("meta"):
        return sum(x.numel() for x in ClosedBookSummarizer(model_config(flags)).parameters())


@pytest.mark.parametrize("base", ["cbsum", "cbsum_small"])
@pytest.mark.parametrize("kind", ["big", "wide"])
def test_the_big_model_is_as_large_as_the_two_decoder_model(base, kind):
    assert parameters(f"{base}_{kind}", False) == pytest.approx(parameters(base, True), rel=0.01)


def test_sizes_of_the_other_architectures_by_hand():
    def lstm(inputs):
        return 4 * 256 * (inputs + 256 + 2)

    plain = parameters("cbsum", False)
    assert parameters("cbsum_2layer", False) == plain + 2 * lstm(512) + lstm(256)
    shared = 50_000 * 128 + 2 * lstm(128) + 2 * (512 + 1) * 256
    assert parameters("cbsum_ptrdec", True) == 2 * plain - shared
