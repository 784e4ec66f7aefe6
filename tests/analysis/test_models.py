"""What the analyses read out of a checkpoint, against fairseq-generate and the plain reference."""

import numpy as np
import pytest
import torch
from analysis_helpers import as_json, page_data, scores, write_lines

import reference
import tiny
from commands import cbsum, generate, read_records, train, write_records
from fairseq_cbsum.analysis import final_states
from fairseq_cbsum.analysis.inspection import closed_book_summary
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder


@pytest.fixture(scope="module")
def model(trained):
    return TrainedModel.load(trained)


@pytest.fixture(scope="module")
def articles(model, corpus):
    return [
        model.splitter().article(x["article"]).words
        for x in read_records(corpus / "train.jsonl")[:35]
    ]


@pytest.mark.parametrize("kind", ["lstm", "cell", "bridge"])
def test_final_states_are_the_references(model, articles, kind):
    found = final_states(model, articles, kind)
    for words, state in list(zip(articles, found, strict=True))[::4]:
        plain = reference.Reference(model.network, model.batch([words]).ids[0].tolist())
        expected = {"lstm": plain.final, "cell": plain.final[1:], "bridge": plain.start[:2]}[kind]
        np.testing.assert_allclose(state, torch.cat(expected), atol=1e-4)


def test_an_article_that_is_its_own_summary_is_remembered(trained, corpus, tmp_path):
    texts = [record["article"] for record in read_records(corpus / "test.jsonl")]
    records = [{"article": text, "summary": text} for text in [*texts, ""]]
    same = write_records(tmp_path / "same.jsonl", records)
    found = as_json(f"analyze memory {trained} --articles {same}")
    assert found["pairs"] == len(texts)
    assert scores(found)["cosine"] == scores(found)["retrieval"] == 100
    assert scores(found)["cosine_mismatched"] < 99
    by_cell = as_json(f"analyze memory {trained} --articles {same} --state cell")
    assert "|state:cell|" in by_cell["signature"]
    assert scores(by_cell)["cosine_mismatched"] != scores(found)["cosine_mismatched"]
    moved = write_lines(tmp_path / "moved", *texts[1:], texts[0], "")
    found = as_json(f"analyze memory {trained} --articles {same} --references {moved}")
    assert scores(found)["retrieval"] == 0


def test_an_export_remembers_what_its_checkpoint_does(trained, corpus, tmp_path):
    cbsum(f"export {trained} {tmp_path}/model").succeeded()
    found = as_json(f"analyze memory {trained} {tmp_path}/model --articles {corpus}/test.jsonl")
    assert scores(found, 0) == scores(found, 1)
    assert found["systems"][0]["files"] == [str(trained)]


@pytest.mark.parametrize("command", ["analyze memory {0}", "report {1} --model {0} --output {2}"])
def test_models_are_loaded_as_the_flags_say(trained, corpus, tmp_path, command):
    test = corpus / "test.jsonl"
    command = f"{command.format(trained, test, tmp_path / 'page')} --articles {test}"
    assert "cannot use the device abacus" in cbsum(f"{command} --device abacus").refusal()
    assert "--user-dir nowhere: no such" in cbsum(f"{command} --user-dir nowhere").refusal()


def test_a_model_of_subwords_reads_the_pieces_of_its_training(corpus, tmp_path):
    test = corpus / "test.jsonl"
    splits = f"--train {corpus}/valid.jsonl --valid {test} --test {test}"
    cbsum(f"preprocess {splits} --bpe 60 --destdir {tmp_path}/data").succeeded()
    train(tmp_path / "data", tmp_path, "--max-update 1", "--arch cbsum_small").succeeded()
    model, folder = TrainedModel.load(tmp_path), DataFolder(tmp_path / "data")
    words = WordList.read(folder.dictionary).words
    article, summary = ([words[i - 4] for i in side[0][:-1]] for side in folder.open_split("test"))
    record = read_records(test)[0]
    assert any(piece.endswith("@@") for piece in summary)
    assert model.splitter().article(record["article"]).words == article
    assert model.splitter().summary(record["summary"]) == summary
    for printed in (" ".join(summary), " ".join(summary).replace("@@ ", "")):
        assert model.splitter().summary(printed, tokenised=True) == summary


def test_the_report_shows_what_the_model_did_as_it_decoded(trained, data, corpus, model, tmp_path):
    result = generate(data, trained, "--beam 2 --max-len-b 30 --print-alignment soft").succeeded()
    output, page = write_lines(tmp_path / "out", result.out), tmp_path / "report.html"
    files = f"--articles {corpus}/test.jsonl --output {page}"
    cbsum(f"report {output} --model {trained} {files}").succeeded()
    found = page_data(page)
    assert len(found["examples"]) == 12
    for number, example in enumerate(found["examples"]):
        (shown,) = example["systems"]
        words = [word for sentence in shown["sentences"] for word in sentence]
        assert words == result.texts("H")[number].split()
        assert shown["read"] == result.texts("S")[number].split()
        printed = 2 ** np.array(result.texts("P")[number].split()[:-1], dtype=float)
        assert [step["p"] for step in shown["steps"]] == pytest.approx(printed, abs=1e-3)
        for step, row in zip(shown["steps"], result.texts("A")[number].split(), strict=True):
            attention = np.zeros(len(shown["read"]))
            for position, weight in step["attention"]:
                attention[position] = weight / found["attentionSteps"]
            assert attention == pytest.approx(np.array(row.split(","), dtype=float), abs=2e-4)
        plain = reference.Reference(model.network, model.batch([shown["read"]]).ids[0].tolist())
        first = plain.predict(plain.embed([reference.BOS])[0], plain.start)
        assert shown["steps"][0]["pGen"] == pytest.approx(float(first.p_gen), abs=1e-3)
    rouge = as_json(f"score {output} {corpus}/test.jsonl")["rouge2"]["f"]
    assert found["tables"][0]["rows"][0][2]["score"] == pytest.approx(rouge, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_closed_book_summary_is_greedy(seed):
    summarizer = tiny.make_model(seed, spread=1.0).requires_grad_(False)
    summarizer.closed_book.vocabulary.bias[reference.UNK] = -20
    (article,) = tiny.make_texts(seed, [9])
    words = closed_book_summary(
        summarizer.closed_book, summarizer.encoder(tiny.padded([article])), limit=6
    )
    plain = reference.Reference(summarizer, article)
    allowed = [reference.EOS, *range(reference.UNK + 1, tiny.VOCAB)]
    for i, word in enumerate([*words, reference.EOS][:6]):
        assert word == min(allowed, key=lambda w, i=i: plain.losses([*words[:i], w])[1][-1])


@pytest.mark.parametrize(("unknown", "expected"), [(0.45, 7), (0.55, reference.UNK)])
def test_the_closed_book_summary_has_unk_only_where_that_is_likelier_than_not(unknown, expected):
    summarizer = tiny.make_model().requires_grad_(False)
    probabilities = torch.zeros(tiny.VOCAB)
    probabilities[[reference.UNK, 7, 8]] = torch.tensor([unknown, 0.3, 0.7 - unknown])
    summarizer.closed_book.vocabulary.weight.zero_()
    summarizer.closed_book.vocabulary.bias.copy_(probabilities.log())
    encoded = summarizer.encoder(torch.tensor([[4, 5]]))
    assert closed_book_summary(summarizer.closed_book, encoded, limit=2) == [expected] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model other=model.pt", "expected NAME=CHECKPOINT"),
        ("--model pg=model.pt", "model.pt: no such checkpoint"),
        ("--ids 7", "no example is '7'"),
        ("--log missing.log", "missing.log: No such file"),
    ],
)
def test_a_refused_report_leaves_the_old_one(corpus, tmp_path, flags, message):
    test, page = corpus / "test.jsonl", write_lines(tmp_path / "report.html", "old")
    assert message in cbsum(f"report pg={test} --articles {test} --output {page} {flags}").refusal()
    assert page.read_text() == "old\n"
