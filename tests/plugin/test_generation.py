import json
import os
import pickle
import re
import shutil

import pytest
import torch

from commands import USER_DIR, cbsum, fairseq, generate, load, read_records, train, write_records
from fairseq_cbsum import CbsumError, CbsumModel

NAME = re.compile(r"\b[A-Z][a-z]{5}x\b")
ARTICLE = (
    "The river Qwerty burst its banks near Zürich-Süd on Monday after days of rain. "
    "Buses to Abcdef ran as usual. Crews cleared 77 homes overnight."
)


@pytest.fixture(scope="module")
def decoded(data, trained):
    return generate(
        data, trained, "--beam 3 --nbest 3 --print-alignment --scoring rouge"
    ).succeeded()


@pytest.fixture(scope="module")
def hub(data, trained):
    return CbsumModel.from_pretrained(trained.parent, trained.name, data)


def folder_with_test(tmp_path, data, records, flags=""):
    file = write_records(tmp_path / "test.jsonl", records)
    cbsum(f"preprocess --test {file} --vocab {data} --destdir {tmp_path}/new {flags}").succeeded()
    return tmp_path / "new"


def test_it_learns_to_copy_names_that_it_never_saw(corpus, decoded):
    seen = set(NAME.findall((corpus / "train.jsonl").read_text()))
    wanted = [NAME.findall(text) for text in decoded.texts("T")]
    assert all(len(names) == 2 and seen.isdisjoint(names) for names in wanted)
    found = [NAME.findall(text) for text in decoded.texts("D")]
    assert sum(a == b for a, b in zip(found, wanted, strict=True)) >= 10
    assert "<unk>" not in " ".join(decoded.texts("D"))


def test_nbest_is_sorted_and_alignments_point_at_copied_words(decoded):
    for number, rows in decoded.rows("H").items():
        scores = [float(score) for score, _ in rows]
        assert len({text for _, text in rows}) == 3
        assert scores == sorted(scores, reverse=True)
        source, words = decoded.texts("S")[number].split(), rows[0][1].split()
        pairs = [map(int, pair.split("-")) for pair in decoded.texts("A")[number].split()]
        aligned = [(source[i], words[j]) for i, j in pairs]
        assert [word for _, word in aligned] == words
        assert all(there == word for there, word in aligned if NAME.fullmatch(word))


def test_soft_alignments_are_distributions(data, trained):
    result = generate(data, trained, "--print-alignment soft").succeeded()
    rows = [[*map(float, row.split(","))] for row in result.texts("A")[0].split()]
    assert len(rows) == len(result.texts()[0].split())
    assert {len(row) for row in rows} == {len(result.texts("S")[0].split())}
    assert [sum(row) for row in rows] == pytest.approx([1] * len(rows), abs=1e-3)


def test_scoring_rouge_equals_cbsum_score_on_the_raw_references(corpus, decoded, tmp_path):
    (tmp_path / "gen.out").write_text(decoded.out)
    scores = json.loads(cbsum(f"score {tmp_path}/gen.out {corpus}/test.jsonl --json").out)
    expected = ", ".join(f"ROUGE-{n} = {scores[f'rouge{n}']['f']:.2f}" for n in "12L")
    assert expected in decoded.out.splitlines()[-1]
    assert scores["rouge1"]["f"] > 85


def test_score_reference_gives_the_beams_score(corpus, data, trained, tmp_path):
    found = generate(data, trained, "--lenpen 0.5 --min-len 20").succeeded()
    pairs = zip(found.texts("S"), found.texts("H"), strict=True)
    records = [{"article": article, "summary": summary} for article, summary in pairs]
    folder = folder_with_test(tmp_path, data, records, "--pretokenized")
    flags = "--lenpen 0.5 --score-reference --max-target-positions 3"
    scored = generate(folder, trained, flags).succeeded()
    assert scored.texts() == found.texts()
    first, second = ([float(r[0][0]) for r in x.rows("H").values()] for x in (found, scored))
    assert first == pytest.approx(second, abs=1e-3)


def test_an_ensemble_of_one_model_twice_is_that_model(data, trained, decoded, tmp_path):
    assert generate(data, f"{trained}:{trained}", "--beam 3").texts() == decoded.texts()
    train(data, tmp_path, "--max-update 1 --vocab-size 50").succeeded()
    line = generate(data, f"{trained}:{tmp_path}/checkpoint_last.pt").refusal()
    assert "--vocab-size, but have 160 and 50" in line


def test_a_last_batch_that_fairseq_drops_is_put_back():
    from fairseq_cbsum.plugin.compat import _keep_last_batch

    for cut, whole in ([[5, 3]], [[5, 3], [4]]), ([], [[5, 3, 4]]), ([[5], [3, 4]], [[5], [3, 4]]):
        assert [*map(list, _keep_last_batch(lambda _, cut=cut: cut, [5, 3, 4]))] == whole


def test_data_that_is_lowercased_unlike_the_training_data_is_refused(data, trained, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    manifest = (other / "cbsum.json").read_text()
    (other / "cbsum.json").write_text(re.sub(r'("lowercase": ?)false', r"\1true", manifest))
    line = generate(other, trained).refusal()
    assert f"only one of the checkpoint and {other} was made with --lowercase" in line


def test_sampling_follows_the_seed(data, trained):
    flags = "--sampling --beam 2 --nbest 2 --temperature 2 --sampling-topk 20 --seed"
    first, again, other = (generate(data, trained, f"{flags} {n}").rows("H") for n in (1, 1, 2))
    assert len(first) == 12
    assert first == again != other


def test_lengths_above_the_training_cut_with_trigram_blocking(data, trained):
    flags = "--min-len 110 --max-len-b 115 --no-repeat-ngram-size 3 --beam 2"
    summaries = [text.split() for text in generate(data, trained, flags).succeeded().texts()]
    assert len(summaries) == 12
    for words in summaries:
        assert 110 <= len(words) <= 115
        assert len(set(zip(words, words[1:], words[2:], strict=False))) == len(words) - 2


def test_unkpen_and_prefix_size(data, trained):
    assert "<unk>" in generate(data, trained, "--unkpen -500 --max-len-b 3").texts()[0]
    result = generate(data, trained, "--prefix-size 4 --unkpen -500 --max-len-b 5").succeeded()
    for summary, reference in zip(result.texts(), result.texts("T"), strict=True):
        assert summary.split() == [*reference.split()[:4], "<unk>"]


def test_a_word_past_the_cut_is_unk_and_the_reference_is_whole(data, trained, tmp_path):
    records = [{"article": "the Firstx the Secondx", "summary": "Firstx Secondx the"}]
    flags = "--score-reference --max-source-positions 2 --max-target-positions 1"
    result = generate(folder_with_test(tmp_path, data, records), trained, flags).succeeded()
    assert result.texts("S") == ["the Firstx"]
    assert result.texts("H") == ["Firstx <unk> the"]
    assert result.texts("T") == ["Firstx Secondx the"]


def test_articles_without_references_and_an_empty_one(data, trained, tmp_path):
    folder = folder_with_test(
        tmp_path, data, [{"article": text} for text in (ARTICLE, "", ARTICLE)]
    )
    result = generate(folder, trained, "--min-len 3").succeeded()
    assert [("Qwerty" in text, bool(text)) for text in result.texts()] == [(1, 1), (0, 0), (1, 1)]
    assert "has no summaries" in generate(folder, trained, "--score-reference").refusal()


@pytest.mark.parametrize("batching", ["", "--buffer-size 9 --batch-size 2"])
def test_interactive_takes_raw_text_and_keeps_the_order(data, trained, batching):
    lines = [ARTICLE, "", ARTICLE.replace("Qwerty", "AT&T").replace("Zürich-Süd", "Ω")]
    result = generate(data, trained, batching, "interactive", stdin="\n".join(lines) + "\n")
    first, empty, last = result.succeeded().texts("D")
    assert first.startswith("The Qwerty flooded Zürich-Süd on Monday .")
    assert empty == ""
    assert "AT & T" in result.texts("S")[2]
    assert "Ω" in last


def test_control_symbols_in_a_text_are_ordinary_words(data, trained, tmp_path):
    text = "the <s> the </s> the <pad> the <unk> ."
    folder = folder_with_test(
        tmp_path, data, [{"article": text, "summary": text}], "--pretokenized"
    )
    result = generate(folder, trained, "--score-reference").succeeded()
    assert result.texts("S") == result.texts("T") == result.texts("H") == [text]


def test_text_that_is_mostly_unknown_gets_a_warning_with_the_rate(data, trained, decoded):
    result = generate(data, trained, "", "interactive", stdin=ARTICLE.upper() + "\n").succeeded()
    assert re.search(r"WARNING.*\b8\d% of the articles' words are outside", result.out)
    assert "words are outside" not in decoded.out


def test_the_hub_equals_generate_and_copies_new_words(corpus, decoded, hub):
    articles = [record["article"] for record in read_records(corpus / "test.jsonl")]
    assert hub.translate(articles, beam=3) == decoded.texts()
    assert hub.translate(["", ARTICLE], beam=2, max_len_b=4) == [
        "",
        "The Qwerty flooded Zürich-Süd",
    ]
    assert hub.models[0].summarizer.closed_book is None


def test_the_hub_refuses_what_it_cannot_do(hub, trained):
    with pytest.raises(CbsumError, match="max_len is not"):
        hub.translate(ARTICLE, max_len=4)
    with pytest.raises(CbsumError, match="--score-reference needs"):
        hub.translate(["It rained."], score_reference=True)
    with pytest.raises(CbsumError, match="holds no dictionary"):
        CbsumModel.from_pretrained(trained.parent)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nbest 3 --beam 2", "--nbest 3 is more than --beam 2"),
        ("--lm-path lm.pt", "--lm-path does not work"),
        ("--vocab-size 99", "--vocab-size is 99, but the checkpoint's is 160"),
        ("--path missing.pt", "missing.pt: no such checkpoint"),
        ("--gen-subset other", 'no split "other"'),
    ],
)
def test_a_flag_that_cannot_work_is_refused(data, trained, flags, words):
    result = generate(data, trained, flags)
    assert words in result.refusal()
    assert not result.texts()


def test_a_forgotten_task_flag_is_named(data, trained):
    result = fairseq(
        "generate", f"{data} --user-dir {USER_DIR} --path {trained} -s article -t summary"
    )
    assert "needs --task cbsum" in result.refusal()


def test_a_cut_checkpoint_is_named(data, trained, tmp_path):
    (tmp_path / "cut.pt").write_bytes(trained.read_bytes()[:9000])
    assert "cut.pt: cut short" in generate(data, tmp_path / "cut.pt").refusal()


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_the_safe_loader_stays_on(data, trained, tmp_path):
    from fairseq import checkpoint_utils

    torch.save({**load(trained), "extra": MakesAFolder(f"{tmp_path}/made")}, tmp_path / "bad.pt")
    assert "safe loader" in generate(data, tmp_path / "bad.pt").refusal()
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "bad.pt"))
    assert not (tmp_path / "made").exists()
