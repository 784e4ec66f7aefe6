"""`--metrics module:function`."""

import sys

import pytest
from scoring_helpers import as_json, cbsum, refusal, write

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics import Settings, score
from fairseq_cbsum.train.user_code import UserCode

CODE = """
import numpy as np

def ratio(summary, reference):
    return len(summary.split()) / len(reference.split())

def copied(summary, reference, article):
    return sum(word in article.split() for word in summary.split())

def ratios(summaries, references):
    return np.array([ratio(*pair) for pair in zip(summaries, references)])

def extra(summary, reference):
    return len(summary.split()) - len(reference.split())

extra.lower_is_better = True
sentences = lambda summary, reference: summary.count("\\n") + 1
text = lambda summary, reference: "high"
nan = lambda summary, reference: float("nan")
broken = lambda summary, reference: 1 / (len(summary) - 1)
mean = lambda summaries, references: 0.5
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write(tmp_path / "Scored.py", CODE)
    write(tmp_path / "short", "a", "b c")
    write(tmp_path / "long", "a . b .", "b c d e")
    references = ({"article": "a z", "references": ["a b c d", "a b"]}, {"article": "b c d"})
    write(tmp_path / "test", references[0], references[1] | {"references": ["b c d e"]})
    yield
    sys.modules.pop("Scored", None)


def test_it_keeps_its_scale_and_takes_the_best_reference(tmp_path):
    metrics = "--metrics=Scored:ratio,rouge,Scored:ratios,Scored:extra"
    found = as_json("score", "short", "test", metrics, "--per-example", "each.csv")
    assert (found["Scored:ratio"], found["Scored:ratios"], found["Scored:extra"]) == (
        0.5,
        0.5,
        -2.5,
    )
    assert found["intervals"]["Scored:extra"] == [-3, -2]
    assert found["rouge1"] == as_json("score", "short", "test")["rouge1"]
    assert "|metric:Scored:ratio|" in found["signature"]
    assert (tmp_path / "each.csv").read_text().endswith(",0.500000,0.500000,-2.000000\n")
    table = cbsum("score", "short", "test", "--metrics=rouge,Scored:ratio").out
    assert table.splitlines()[4].split() == ["ratio", "0.5000", "(0.5000,", "0.5000)"]


def test_it_gets_sentences_and_articles():
    metrics = "--metrics=Scored:sentences,Scored:copied"
    assert "give --articles" in refusal("score", "long", "test", metrics)
    found = as_json("score", "long", "test", metrics, "--articles=test")
    assert (found["Scored:sentences"], found["Scored:copied"]) == (1.5, 2)


def test_compare_tests_it_and_knows_which_way_is_better():
    arguments = "compare", "test", "long", "short", "--metrics=Scored:ratio,Scored:extra"
    assert as_json(*arguments)["systems"][1]["Scored:ratio"]["difference"] == -1
    latex = cbsum(*arguments, "--format=latex").out
    assert r"long & \textbf{1.500} & 0.000 " in latex
    assert r"short & 0.500 & \textbf{$-$2.500} " in latex


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Absent:f", "cannot load the metric Absent:f: ModuleNotFoundError"),
        ("Scored:absent", "has no attribute 'absent'"),
        ("Scored:np", "not a callable"),
        ("Scored.py", "nor of the form module:function"),
        ("Scored:text", "returned 'high' for the example 1"),
        ("Scored:nan", "returned nan for the example 1"),
        ("Scored:broken", "raised ZeroDivisionError('division by zero') for the example 1"),
        ("Scored:mean", "was given 3 summaries, and has to return a number for each"),
    ],
)
def test_a_faulty_one_is_named(name, words):
    assert words in refusal("score", "short", "test", "--metrics", name)


@pytest.mark.parametrize("stop", [". ", " . ", " .\n"])
def test_the_example_counts_4grams_of_the_first_three_sentences(stop):
    from lead_share import from_lead

    article = stop.join(
        ["It is one", "It is two", "We saw the red bus go", "They took it home", ""]
    )
    assert from_lead("saw the red bus home", "", article) == 50
    assert from_lead("They took it home", "", article) == 0


def test_the_example_counts_sentences_that_the_article_has_in_one_piece():
    from in_one_piece import sentences

    article = "ann -lrb- 38 -rrb- is n't here . tom was charged on monday ."
    assert sentences("Ann (38) isn't here.\nAnn was charged on Monday.", "", article) == 50
    assert sentences("...", "", article) == 0


def test_the_example_of_consistency_takes_each_sentence_with_its_best_premise(
    tmp_path, monkeypatch
):
    transformers = pytest.importorskip("transformers")
    import torch

    import nli_consistency

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] ann bob won lost the race cup it rained ."
    write(tmp_path / "vocab.txt", *words.split())
    tokenizer = transformers.BertTokenizer.from_pretrained(tmp_path, model_max_length=32)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    labels = dict(enumerate(["neutral", "ENTAILMENT", "contradiction"]))
    config = transformers.BertConfig(
        vocab_size=16, num_hidden_layers=1, initializer_range=1.0, id2label=labels, **sizes
    )
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr(nli_consistency, "MODEL", str(tmp_path))

    premises = ["Ann won the race.", "Bob lost the cup."]
    pairs = tokenizer(premises, ["Ann won the cup."] * 2, return_tensors="pt")
    best = model(**pairs).logits.softmax(-1)[:, 1].max().item()
    summaries = ["ann won the cup . it rained .", "it rained .", ""]
    articles = [" ".join(["It rained.", *premises])] * 3
    name = "nli_consistency:consistency"
    result = score(summaries, ["Ann won."] * 3, Settings(metrics=name), articles=articles)
    assert result.per_example[name] == pytest.approx([50 * (best + 1), 100, 0], abs=1e-3)

    monkeypatch.setattr(nli_consistency, "MODEL", str(tmp_path / "none"))
    with pytest.raises(CbsumError, match="FileNotFoundError"):
        UserCode(functions=(name,)).try_functions("metric")
