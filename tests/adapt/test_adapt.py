"""`cbsum adapt`."""

import json
import random
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum, write_records
from fairseq_cbsum import TrainedModel, adapt
from fairseq_cbsum.adapt import fine_tuning, read_splits
from fairseq_cbsum.adapt.comparison import Adaptation, Trial
from fairseq_cbsum.adapt.fine_tuning import examples, new_words, resized
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair

TINY = Path(__file__).parents[1] / "fixtures/export-1/model"
NOUNS = "council school bridge market harbour museum library station garden theatre".split()  # noqa: SIM905
VERBS = ["opened", "closed", "moved", "grew", "changed", "returned"]


def minutes(count, is_first=False):
    """The summary is the sentence with "Resolved", which stands anywhere unless it ``is_first``."""
    draw, records = random.Random(1), []

    def clause():
        return "the {} {} near the {} in {}.".format(
            *map(draw.choice, (NOUNS, VERBS, NOUNS, range(1900, 2000)))
        )

    for _ in range(count):
        sentences = [f"Members heard that {clause()}" for _ in range(4)]
        summary = f"Resolved, that {clause()}"
        sentences.insert(0 if is_first else draw.randrange(1, 5), summary)
        records.append({"article": " ".join(sentences), "summary": summary})
    return records


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(fine_tuning, "_MOST_ROUNDS", 6)


def test_it_learns_and_the_saved_model_gives_the_reported_scores(tmp_path):
    pairs, model = write_records(tmp_path / "a.jsonl", minutes(100)), tmp_path / "my model"
    report = json.loads(cbsum(f"adapt {pairs} --save-dir '{model}' --json").succeeded().out)
    assert report["pairs"] == {"train": 70, "valid": 15, "test": 15}
    scores = {name: x["rouge2"]["f"] for name, x in report["systems"].items()}
    assert scores["adapted"] > 80 > max(scores["unadapted"], scores["lead"])
    assert report["recommended"] == "adapted"
    assert (report["tied"], report["same_as_lead"]) == ([], 0)
    assert str(tmp_path).encode() not in b"".join(file.read_bytes() for file in model.iterdir())
    assert "unlicensed CNN and Daily Mail" in " ".join((model / "README.md").read_text().split())

    test = read_splits([str(pairs)], ReadOptions())["test"]
    held_out = write_records(
        tmp_path / "b.jsonl", [{"article": x.article, "summary": x.summaries[0]} for x in test]
    )
    for name, modes in report["modes"].items():
        assert modes[0]["scores"] == report["systems"][name]
        for mode in modes:
            output = tmp_path / "out.jsonl"
            cbsum(f"{shlex.join(mode['command'][1:])} {held_out} --output {output}").succeeded()
            printed = json.loads(cbsum(f"score {output} {held_out} --json").out)
            assert printed.keys() == mode["scores"].keys()
            assert printed["rouge1"] == mode["scores"]["rouge1"]


def test_gamma_changes_the_weights_and_leaves_no_second_decoder(tmp_path):
    command = f"adapt {write_records(tmp_path / 'a.jsonl', minutes(20))} --model {TINY} --save-dir"
    cbsum(f"{command} {tmp_path}/plain").succeeded()
    cbsum(f"{command} {tmp_path}/closed --gamma 2/3").succeeded()
    plain, closed = (
        TrainedModel.load(tmp_path / x).network.state_dict() for x in ("plain", "closed")
    )
    assert plain.keys() == closed.keys()
    assert not torch.equal(plain["encoder.bridge_c.weight"], closed["encoder.bridge_c.weight"])
    assert "--gamma must be" in cbsum(f"{command} {tmp_path}/other --gamma 2").refusal()


def test_it_says_when_the_opening_sentence_is_as_good_and_repeats_itself(tmp_path):
    records = minutes(20, is_first=True)
    outputs = []
    for name, order in (("a", records), ("b", records[::-1])):
        pairs, seed = write_records(tmp_path / f"{name}.jsonl", order), torch.get_rng_state()
        result = cbsum(f"adapt {pairs} --model {TINY} --save-dir {tmp_path}/m --overwrite")
        outputs.append((result.succeeded().out, (tmp_path / "m/model.safetensors").read_bytes()))
        assert torch.equal(seed, torch.get_rng_state())
    assert "a tie between the opening sentences (cbsum baseline lead -n 1 FILE)" in result.out
    assert result.out.count("reference: Resolved") == 3
    assert outputs[0] == outputs[1]


def test_it_warns_of_summaries_that_are_alike_and_made_up(tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_LEARNING_RATE", 0.03)
    records = [x | {"summary": "Residents left many homes on Monday."} for x in minutes(80)]
    pairs = write_records(tmp_path / "a.jsonl", records)
    result = cbsum(f"adapt {pairs} --model {TINY} --save-dir {tmp_path}/m").succeeded()
    assert "summaries are much alike" in result.err
    assert "summaries are ungrounded" in result.err
    assert TrainedModel.load(tmp_path / "m").description.whole_sentences


def test_training_that_only_does_harm_stops_early_and_is_undone(monkeypatch, caplog):
    monkeypatch.setattr(fine_tuning, "_DROPOUT", 0.0)
    model = TrainedModel.load(TINY)
    caplog.set_level("INFO", "fairseq_cbsum")
    before = {name: x.clone() for name, x in model.network.state_dict().items()}
    monkeypatch.setattr(torch.optim, "Adam", partial(torch.optim.Adam, maximize=True))
    pairs = examples(model, [Pair("It rained on Monday.", ("It rained.",))])
    fine_tuning.fine_tune(model, pairs, pairs, 1, 0)
    assert caplog.text.count("validation loss") == 3
    torch.testing.assert_close(model.network.state_dict(), before, rtol=0, atol=0)


def test_new_words_are_ordinary_words_of_several_articles_and_are_read_as_before():
    model = TrainedModel.load()
    text = (
        "Quillby saw the Ω gasket in case {n}, and wrote to jquill@corpnet about AC4471 and "
        "4471-0099. Dr Marrowgate of 12 Fernleigh Mews (see www.fernleigh.example) has only{n}."
    )
    pairs = [Pair(text.format(n="abcde"[n]), ("The gasket is with Quillby.",)) for n in range(5)]
    pairs += [Pair("A sprocket" + "!" * n, ("A sprocket.",)) for n in range(9)]
    pairs += [Pair(f"call zelmira on day {n}", ("call zelmira",)) for n in range(9)]
    new = new_words(model, pairs)
    assert new == {"ω": 5, "gasket": 5}
    larger = resized(model, examples(model, pairs), new)
    assert torch.equal(larger.encode("A gasket.").states, model.encode("A gasket.").states)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, {"gasket", "leak-proof"}),
        ({"lang": "fr"}, {"étanche"}),
        ({"lang": "fi"}, set()),
        ({"bpe_codes": "#version: 0.2\ng a\nga s\ngas k\ngask e\ngaske t</w>\n"}, {"gasket"}),
    ],
    ids=["English", "French", "no word list", "subwords"],
)
def test_logins_and_hosts_stay_out_and_a_model_of_any_text_adapts(settings, words):
    model = TrainedModel.load(TINY)
    text = replace(model.metadata.text, **{"bpe_codes": "", **settings})
    model = model.rebuilt(replace(model.metadata, text=text), model.network.state_dict())
    article = "Margaret saw tnowicki at billingsrv or mail-gwx fit leak-proof gasket étanche"
    pairs = [Pair(f"{article} {n}.", ("By tnowicki.",)) for n in range(5)]
    new = new_words(model, pairs)
    private = {"Margaret", "margaret", "tnowicki", "billingsrv", "mail-gwx"}
    assert new.keys() & {*private, "gasket", "leak-proof", "étanche"} == words
    train = examples(model, pairs)
    larger = resized(model, train, new)
    before = larger.network.encoder.bridge_c.weight.clone()
    fine_tuning.fine_tune(larger, train, train, 1, 0)
    assert not torch.equal(before, larger.network.encoder.bridge_c.weight)


@pytest.mark.parametrize(
    ("right", "best", "words"),
    [
        ((20, 20, 20), ["lead", "unadapted", "adapted"], "It is a tie"),
        (
            (23, 0, 20),
            ["lead", "adapted"],
            "sentences (lead FILE) and the adapted model",
        ),
        ((38, 36, 2), ["unadapted", "adapted"], "It is a tie between the unadapted model"),
        ((2, 36, 10), ["unadapted"], "Use the unadapted model (unadapted FILE)"),
        ((38, 10, 12), ["adapted"], "Use the adapted model"),
    ],
)
def test_the_new_model_wins_only_with_an_interval_above_the_others(right, best, words):
    """Each system has so many of 40 summaries ``right``, and the first sentence for the others."""
    pairs = [Pair("Rain fell. The bridge closed.", ("The bridge closed.",))] * 40
    trials = {}
    for name, count in zip(("adapted", "unadapted", "lead"), right, strict=True):
        summaries = ["The bridge closed."] * count + ["Rain fell."] * (40 - count)
        trials[name] = [Trial(pairs, summaries, command=[name])]
    adaptation = Adaptation(trials, {"test": pairs})
    assert ("Use " in adaptation.advice()) == (len(best) == 1)
    assert adaptation.best() == best
    assert words in adaptation.advice()
    assert f"equals the opening sentences for {40 - right[0]} of 40" in adaptation.advice()


def test_an_articles_copies_stay_in_one_split(tmp_path):
    records = minutes(40)
    records += [{"article": x["article"].upper(), "summary": "Other."} for x in records]
    path = write_records(tmp_path / "a.jsonl", records)
    splits = read_splits([str(path)], ReadOptions())
    articles = [{x.article.lower() for x in splits[name]} for name in ("train", "valid", "test")]
    assert [*map(len, articles)] == [28, 6, 6]


def test_a_splice_is_ungrounded_although_the_article_has_each_word():
    filler = "Nothing else happened during those long weeks between them. " * 2
    pair = Pair(f"Alice robbed Tesco. {filler} Brian joined Oxfam.", ())
    trial = Trial([pair], ["Brian robbed Tesco Alice."])
    assert (trial.alike, trial.ungrounded) == (0, 1 / 4)


@given(st.lists(st.text(), min_size=1, max_size=5), st.data())
def test_sentences_of_the_article_are_grounded(sentences, data):
    summary = "\n".join(data.draw(st.lists(st.sampled_from(sentences), max_size=3)))
    assert Trial([Pair(" \n".join(sentences), ())], [summary]).ungrounded == 0


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (19, "--save-dir {tmp_path}/m", "has 19 different articles"),
        (31, "--save-dir {tmp_path}/m", "over the limit of 30 pairs"),
        (20, "--save-dir {tmp_path}", "is not a folder of `cbsum adapt`"),
        (20, "--save-dir {tmp_path}/a.jsonl/m", "cannot write"),
        (20, "--save-dir {TINY}", "--overwrite"),
        (20, "--save-dir {tmp_path}/m --model absent", "absent: no such"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, monkeypatch, count, flags, message):
    monkeypatch.setattr(adapt, "MAX_ADAPT_PAIRS", 30)
    pairs = write_records(tmp_path / "a.jsonl", minutes(count))
    result = cbsum(f"adapt {pairs} {flags.format(tmp_path=tmp_path, TINY=TINY)}")
    assert message in result.refusal()
    assert "validation loss" not in result.err
    assert list(tmp_path.iterdir()) == [pairs]


def test_cbsum_train_sends_a_small_corpus_here(data, tmp_path):
    result = cbsum(f"train {data} --recipe small --save-dir {tmp_path} --dry-run").succeeded()
    assert "from 640 pairs" in result.err
    assert "cbsum adapt" in result.err
