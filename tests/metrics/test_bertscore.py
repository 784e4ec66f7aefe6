"""BERTScore against the library itself, and the raw text that such metrics read."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scoring_helpers import as_json, cbsum, refusal, write

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment import Experiment
from fairseq_cbsum.metrics import Seeds, Settings, compare, programs, score

pytestmark = pytest.mark.skipif(not find_spec("bert_score"), reason="needs bert-score")

ARTICLES = [
    "Dr. Ann McLeod of NASA didn't fly to Paris (France) on Monday. It rained there.",
    'The mayor said "we won it" in New York. Then IBM paid $5, and left.',
]
RAW = ["Dr. Ann McLeod of NASA didn't fly to Paris (France).", "IBM paid $5, and left. We won."]
TOKENISED = [
    "dr. ann mcleod of nasa did n't fly to paris -lrb- france -rrb- .",
    "ibm paid $ 5 , and left . we won .",
]
REFERENCES = ["McLeod didn't fly, and it rained.", "IBM paid in New York."]
READER = """
def read(summary, reference, article):
    with open("seen.txt", "a") as file:
        print((summary, reference, article), file=file)
    return len(summary)

read.raw_text = True
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A cased model of single characters, whose tokenizer states no limit of length."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder, characters = tmp_path_factory.mktemp("encoder"), [*map(chr, range(33, 127))]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    write(folder / "vocab.txt", *words, *(f"##{x}" for x in characters))
    BertTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=200, num_hidden_layers=3, max_position_embeddings=128, **sizes)
    BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def folder(model, tmp_path, monkeypatch):
    """The path of a temporary folder may have "t5" in it, so the model gets a short one."""
    monkeypatch.chdir(tmp_path)
    Path("encoder").symlink_to(model)


FLAGS = ["--metrics", "rouge,bertscore", "--bertscore-model", "encoder", "--bertscore-layer", "2"]
SETTINGS = Settings.from_flags(FLAGS)


def by_library(summaries, references):
    from bert_score import BERTScorer

    scorer = BERTScorer("encoder", 2)
    scorer._tokenizer.model_max_length = 126
    return 100 * np.array([x.tolist() for x in scorer.score(summaries, references)]), scorer.hash


def parts(result):
    return np.array([result.per_example[f"bertscore_{x}"] for x in "prf"])


@pytest.mark.parametrize("summaries", [RAW, TOKENISED, ["It rained.\nIt did.", "So long. " * 200]])
def test_texts_of_one_style_get_the_figures_of_the_library(summaries, monkeypatch):
    monkeypatch.setattr(programs, "_EXAMPLES_A_CALL", 1)
    references = [REFERENCES, REFERENCES[1:]]
    if summaries is TOKENISED:
        references = [["it rained , too .", "she did n't fly ."], ["ibm paid ."]]
    expected, code = by_library(summaries, references)
    result = score(summaries, references, SETTINGS)
    assert parts(result) == pytest.approx(expected, abs=1e-3)
    style = "tokenised" if summaries is TOKENISED else "raw"
    assert f"|bertscore:{code}|text:{style}/{style}|" in result.signature


def test_a_blank_text_scores_zero():
    result = score(["", RAW[0], RAW[1]], [REFERENCES[0], "", REFERENCES[1]], SETTINGS)
    assert not parts(result)[:, :2].any()
    assert parts(result)[:, 2:] == pytest.approx(by_library(RAW[1:], REFERENCES[1:])[0], abs=1e-3)


def test_systems_and_seeds_share_one_model_and_are_tested():
    programs._bert_scorer.cache_clear()
    systems = {"poor": Seeds(RAW, RAW[::-1]), "exact": REFERENCES}
    results = compare(systems, REFERENCES, SETTINGS).results
    assert programs._bert_scorer.cache_info().misses == 1
    runs = [by_library(x, REFERENCES)[0][2].mean() for x in (RAW, RAW[::-1])]
    assert results["poor"]["bertscore"].runs == pytest.approx(runs, abs=1e-3)
    gain = results["exact"]["bertscore"].difference.estimate.value
    assert gain == pytest.approx(100 - np.mean(runs), abs=1e-3)


def test_the_language_chooses_the_model_and_its_short_name_the_layer(model):
    shutil.copytree(model, "owner/distilroberta-base")
    with pytest.raises(CbsumError, match="between 0 and 3"):
        score(RAW, RAW, Settings(metrics="bertscore", bertscore_model="owner/distilroberta-base"))
    for text, lang, name in [
        ("It rained.", None, "roberta-large"),
        ("Шёл дождь.", None, "bert-base-multilingual-cased"),
        ("下雨了。", "zh", "bert-base-chinese"),
    ]:
        # A folder comes before the hub.
        Path(name).symlink_to(model)
        programs._bert_scorer.cache_clear()
        result = score([text], [text], Settings(metrics="bertscore", lang=lang, bertscore_layer=1))
        assert result.signature.startswith(f"bertscore:{name}_L1_")


def test_a_model_that_cannot_serve_is_refused(model):
    files = ["score", write(Path("a.txt"), *RAW), "a.txt", *FLAGS[:3]]
    assert "give --bertscore-layer" in refusal(*files, "encoder")
    assert "cannot load ./none" in refusal(*files, "./none", *FLAGS[4:])
    Path("t5-study").symlink_to(model)
    assert "for T5" in refusal(*files, "t5-study", *FLAGS[4:])


def write_test_set():
    pairs = zip(ARTICLES, REFERENCES, strict=True)
    return write(Path("test.jsonl"), *({"article": x, "summary": y} for x, y in pairs))


def test_the_output_of_fairseq_is_cased_from_the_articles_beside_the_references():
    output = write(Path("test.out"), *(f"H-{i}\t-1.0\t{x}" for i, x in enumerate(TOKENISED)))
    printed = as_json("score", output, write_test_set(), *FLAGS)
    expected = by_library(RAW, REFERENCES)[0].mean(axis=1)
    assert [printed["bertscore"][x] for x in "prf"] == pytest.approx(expected, abs=1e-3)
    assert "|text:detokenised/raw|" in printed["signature"]
    assert printed["rougeL"] == as_json("score", output, "test.jsonl")["rougeL"]
    as_is = as_json("score", output, "test.jsonl", *FLAGS, "--no-detokenize")["bertscore"]["f"]
    assert as_is == pytest.approx(by_library(TOKENISED, REFERENCES)[0][2].mean(), abs=1e-3)
    # The references lend no capitals.
    alone = write(Path("alone.jsonl"), *({"text": x} for x in REFERENCES))
    printed = as_json("score", output, alone, *FLAGS, "--reference-field", "text")
    assert "text:detokenised-uncased/raw" in printed["signature"]
    report = ["report", output, "--articles", "test.jsonl", "--output", "page.html", *FLAGS]
    assert cbsum(*report).status == 0
    assert "BERTScore" in Path("page.html").read_text()


def plan(test, score=FLAGS, system=""):
    if not Path("data").exists():
        splits = ["--train", "train.jsonl", "--test", write_test_set()]
        write(Path("train.jsonl"), *({"article": f"It is {x}.", "summary": "It is."} for x in "ab"))
        assert cbsum("preprocess", *splits, "--lowercase", "--destdir", "data").status == 0
        write(Path("1.txt"), *TOKENISED), write(Path("2.txt"), *TOKENISED[::-1])
    head = ['data = "data"', f'score = "{" ".join(score)}"', "[tests.test]", test, "[systems]"]
    systems = ["lead = { lead = 1 }", 'ours.files.test = ["1.txt", "2.txt"]', system]
    return Experiment(write(Path("plan.toml"), *head, *systems))


def test_a_plan_scores_raw_text_and_leaves_rouge_alone():
    raw = 'articles = "test.jsonl"\nreferences = "test.jsonl"'
    results = []
    for flags in ([], FLAGS):
        experiment = plan(raw, flags)
        experiment.run()
        results.append(experiment.results().tests["test"]["ours"])
    before, after = results
    assert before.figures.items() <= after.figures.items()
    assert before.differences.items() <= after.differences.items()
    expected = by_library(RAW, REFERENCES)[0][2].mean()
    assert after.figures["bertscore"].runs[0] == pytest.approx(expected, abs=1e-3)
    assert "bertscore" in after.differences
    assert "BERTScore" in experiment.write_tables()
    assert experiment.write_reports()
    records = [json.loads(x.read_text()) for x in experiment.results_folder.glob("lead/*.json")]
    (record,) = [x for x in records if "bertscore" in x["per_example"]]
    again = as_json(*record["commands"][-1].split()[1:-1])
    assert again == record["outputs"]["score"]


def test_a_plan_gives_a_metric_that_asks_for_it_the_best_text_that_it_has():
    flags = ["--metrics", "raw_reader:read"]
    write(Path("raw_reader.py"), READER)
    write(Path("raw.txt"), *ARTICLES)
    plan('articles = "raw.txt"', flags).run()
    assert str((RAW[0], REFERENCES[0], ARTICLES[0])) in Path("seen.txt").read_text()
    write(Path("raw.txt"), *map(str.upper, ARTICLES))
    assert not plan('articles = "raw.txt"', flags).jobs()[0].finished
    experiment = plan("", flags)
    experiment.run()
    article = 'The mayor said "we won it" in new york.\nThen ibm paid $5, and left.'
    texts = "Ibm paid $5, and left.\nWe won.", "Ibm paid in new york.", article
    assert str(texts) in Path("seen.txt").read_text()
    assert "text:detokenised-uncased/detokenised-uncased" in experiment.write_tables()


def test_a_plan_finds_a_missing_model_or_library_before_it_trains(monkeypatch):
    experiment = plan("", [*FLAGS, "--bertscore-model", "./none"], 'new.train = "--recipe small"')
    with pytest.raises(CbsumError, match=r"tests\.test: cannot load \./none"):
        experiment.run()
    assert not Path("runs/models").exists()
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    with pytest.raises(CbsumError, match="pip install bert-score"):
        experiment.check()
