"""Splitting, the report, other vocabularies, subwords, and the scripts for the public corpora."""

import gzip
import hashlib
import io
import json
import resource
import sys
from pathlib import Path

import pytest
from subword_nmt.apply_bpe import BPE

import corpus_files as files
from commands import cbsum, program, write_records
from corpus_files import contents, preprocess, save, stored
from fairseq_cbsum.data import encoding
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.tokenizer import TextSettings

SCRIPTS = Path(__file__).parents[2] / "preprocess"
PTB = [("`` it ca n't -lrb- yet -rrb- , '' he said .", ["it ca n't ."])]


def script(name, arguments):
    return program(f"{sys.executable} {SCRIPTS / name} {arguments}")


@pytest.mark.parametrize("flags", ["", "--bpe 90 --split 80/10/10"])
def test_workers_and_chunks_do_not_change_the_folder(corpus, tmp_path, monkeypatch, flags):
    one = preprocess(corpus / "train.jsonl", tmp_path / "one", f"{flags} --workers 1")
    monkeypatch.setattr(encoding, "_CHUNK_PAIRS", 50)
    monkeypatch.setattr(encoding, "_IDS_AT_A_TIME", 999)
    two = preprocess(corpus / "train.jsonl", tmp_path / "two", f"{flags} --workers 2")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert one.err.replace("/one", "/two") == two.succeeded().err


def test_a_missing_split_is_named_with_its_cure(corpus, tmp_path):
    preprocess(corpus / "valid.jsonl", tmp_path / "d").succeeded()
    folder = DataFolder(tmp_path / "d")
    with pytest.raises(CbsumError, match=r'"valid" \(it has: train\).* --valid or --split$'):
        folder.require_split("valid")
    with pytest.raises(CbsumError, match=r'"dev" \(it has: train\)$'):
        folder.require_split("dev")


def test_one_file_is_split_with_duplicates_together(tmp_path):
    records = [(f"Story {n}, told.", [f"Sum {n}"]) for n in range(100)]
    copies = [(f"STORY {n} told!", [f"Other {n}"]) for n in range(0, 100, 2)]
    path = save(tmp_path, {"all.csv": files.table(records + copies)})
    assert "dropped" not in preprocess(path, tmp_path / "d", "--split 80/15/5").err
    numbers = [
        [int(text.split()[1]) for text in stored(tmp_path / "d", split)[0]]
        for split in ("train", "valid", "test")
    ]
    assert [len(set(some)) for some in numbers] == [80, 15, 5]
    assert sorted(n for some in numbers for n in some) == sorted([*range(100), *range(0, 100, 2)])
    words = WordList.read(DataFolder(tmp_path / "d").dictionary)
    assert {*map(str, range(100))} <= {*words.words[words.public_size() - 4 :]}


def test_the_report(tmp_path):
    train = {
        "t/1.story": files.story("a b c d", ["a b"]),
        "t/2.story": files.story("", ["lost"]),
        "t/3.story": "lost",
        "t/4.story": files.story("A b, c d", ["a"]),
        "t/5.story": files.story("d c b a", ["a b"]),
        "t/6.story": files.story("a b d c", ["a"]),
    }
    test = [{"article": "a b d c", "summary": "x a"}, {"article": "y z a a", "summary": "y y"}]
    flags = f"--test {write_records(tmp_path / 'test', test)}"
    report = preprocess(save(tmp_path, train), tmp_path / "d", flags).succeeded().err
    assert [line for line in report.splitlines()[:-1] if not line.startswith("note:")] == [
        "train: dropped 1 with no article",
        "train: dropped 1 with no summary",
        "train: dropped 1 whose article is in test",
        "train: kept 1 that repeat an earlier article",
        "train: 3 pairs",
        "train: words an article: mean 4, median 4, 95% up to 5, longest 5",
        "train: words a summary: mean 2, median 2, 95% up to 2, longest 2",
        "train: outside a vocabulary of 8: 15.4% of the articles' words, 0.0% of the summaries'",
        "test: 2 pairs",
        "test: words an article: mean 4, median 4, 95% up to 4, longest 4",
        "test: words a summary: mean 2, median 2, 95% up to 2, longest 2",
        "test: outside a vocabulary of 8: 25.0% of the articles' words, 75.0% of the summaries'; "
        "66.7% of the latter can be copied",
    ]
    assert "lost" not in (tmp_path / "d/dict.article.txt").read_text()


def test_training_gives_way_to_the_held_out_splits_unless_they_are_the_same_pairs(tmp_path):
    def pairs(name, numbers, form="Story {}, told."):
        records = [{"article": form.format(n), "summary": "Told."} for n in numbers]
        return write_records(tmp_path / f"{name}.jsonl", records)

    train, valid, test = pairs("a", range(4)), pairs("b", [0, 9]), pairs("c", [5], "STORY {} told")
    flags = f"--train1 {pairs('d', range(4, 7))} --valid {valid} --test {test}"
    preprocess(train, tmp_path / "d", flags).succeeded()
    splits = ("train", "train1", "valid", "test")
    numbers = [[int(x.split()[1]) for x in stored(tmp_path / "d", split)[0]] for split in splits]
    assert numbers == [[1, 2, 3], [4, 6], [0, 9], [5]]
    assert "is not held out" in preprocess(train, tmp_path / "e", f"--valid {train}").err
    assert DataFolder(tmp_path / "e").count_pairs("train") == 4


def test_every_listed_file_that_is_missing_is_named(tmp_path):
    path = save(tmp_path, {"a": files.jsonl()})
    preprocess(path, tmp_path / "d", f"--train1 {path} --valid {path}").succeeded()
    for file in sorted({*(tmp_path / "d").iterdir()} - {tmp_path / "d/cbsum.json"}):
        file.rename(tmp_path / "aside")
        with pytest.raises(CbsumError, match=f"lacks {file.name}, which"):
            DataFolder(tmp_path / "d")
        (tmp_path / "aside").rename(file)


def test_training_takes_every_reference_and_testing_the_first(tmp_path):
    path = write_records(tmp_path / "a", [{"article": "a", "references": ["b", "c"]}])
    report = preprocess(path, tmp_path / "d", f"--test {path}").succeeded().err
    assert stored(tmp_path / "d", "train") == [["a", "a"], ["b", "c"]]
    assert stored(tmp_path / "d", "test") == [["a"], ["b"]]
    assert "left out 1 further references" in report


def test_raw_text_is_made_like_the_tokenised_corpus_before_it(tmp_path):
    train = save(tmp_path, {"train.bin": files.see_bin(PTB)})
    raw = save(tmp_path, {"raw": files.jsonl([('"It can’t (yet)," he said.', ["It can't."])])})
    assert "already tokenised" in preprocess(train, tmp_path / "a", f"--test {raw}").err
    assert DataFolder(tmp_path / "a").text_settings == TextSettings(True, True, "en", "ptb-escaped")
    vocab = "'' 9\r\n 7\r\n1\xa01/2 5\r\n-lrb-\t4\r\nn't 3\r\nit 2\r\n\r\n"
    (tmp_path / "vocab").write_bytes(vocab.encode("utf-16"))
    for name, source in ("b", "a"), ("c", "vocab"):
        flags = f"--vocab {tmp_path / source} --destdir {tmp_path / name}"
        cbsum(f"preprocess --test {raw} {flags}").succeeded()
    for name in "abc":
        assert stored(tmp_path / name, "test") == [[PTB[0][0]], PTB[0][1]]
    assert WordList.read(tmp_path / "c/dict.article.txt").words[:3] == ["''", "1\xa01/2", "-lrb-"]


def test_subwords_are_those_of_subword_nmt_and_travel_with_the_vocabulary(corpus, data, tmp_path):
    test = f"--test {corpus}/test.jsonl"
    preprocess(corpus / "train.jsonl", tmp_path / "a", f"{test} --bpe 120").succeeded()
    codes = (tmp_path / "a/bpe.codes").read_text()
    assert len(codes.splitlines()) == 121
    expected = [[*map(BPE(io.StringIO(codes)).segment, side)] for side in stored(data, "test")]
    assert "@@ " in expected[1][0]
    cbsum(f"preprocess {test} --vocab {tmp_path}/a --destdir {tmp_path}/b").succeeded()
    assert stored(tmp_path / "a", "test") == stored(tmp_path / "b", "test") == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--split 80/30", "percentages"),
        ("--split nan/1/1", "percentages"),
        ("--split 5/60/35", "3 different articles are too few"),
        ("--split 80/10/10 --test {path}", "its share in --split must be 0"),
        ("--lang german", "such as en, de or zh"),
        ("--vocab {data} --bpe 9", "brings its own subwords"),
        ("--vocab {data} --lowercase", "made without --lowercase"),
        ("--vocab {data} --lang de", "made with --lang en"),
        ("--vocab {path}", 'line 1: expected "word count"'),
        ("--vocab model.pt", "cbsum export"),
        ("--valid - --test -", "only once"),
    ],
)
def test_flags_that_cannot_work_are_refused(data, tmp_path, flags, message):
    path = save(tmp_path, {"a": files.jsonl()})
    assert message in preprocess(path, tmp_path / "d", flags.format(**locals())).refusal()
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_gets_one_line_and_the_old_folder_stays(corpus, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    preprocess(corpus / "test.jsonl", tmp_path / "d").succeeded()
    before = contents(tmp_path / "d")
    command = f"cbsum preprocess --train {corpus}/train.jsonl --destdir {tmp_path}/d --overwrite"
    assert f"cannot write {tmp_path}/d: " in program(command, preexec_fn=no_room).refusal()
    assert [contents(path) for path in tmp_path.iterdir()] == [before]


def test_cnn_dailymail_follows_the_url_lists_and_mends_full_stops(tmp_path):
    urls = [f"http://example.org/{n}" for n in range(5)]
    stories = {
        f"stories/{hashlib.sha1(url.encode()).hexdigest()}.story": files.story(
            f'Caption {n}\n\n"It isn\'t."\n\nLast', ["First point", "Why?"]
        )
        for n, url in enumerate(urls)
    }
    cnn, mail = dict([*stories.items()][::2]), dict([*stories.items()][1::2])
    lists = {"train": [3, 0, 1], "val": [4], "test": [2]}
    save(tmp_path, {f"urls/all_{x}.txt": "\n".join(urls[n] for n in lists[x]) for x in lists})
    paths = f"{save(tmp_path, {'cnn.tgz': files.tar(cnn)})} {save(tmp_path, mail)}"
    flags = f"--url-lists {tmp_path}/urls --destdir {tmp_path}/d --overwrite"
    script("cnn_dailymail.py", f"{paths} {flags}").succeeded()
    for split, numbers in zip(("train", "valid", "test"), lists.values(), strict=True):
        articles, summaries = stored(tmp_path / "d", split)
        assert articles == [f"caption {n} . `` it is n't . '' last ." for n in numbers]
        assert set(summaries) == {"first point . why ?"}
    assert (
        "2 of its stories are not in"
        in script("cnn_dailymail.py", f"{tmp_path}/cnn.tgz {flags}").refusal()
    )


def test_cnn_dailymail_with_real_stories_and_see_et_als_vocabulary(shared, tmp_path):
    story, vocab = shared / "formats/story", shared / "formats/see-bin/vocab"
    flags = f"--url-lists {story}/url_lists --vocab {vocab} --destdir {tmp_path}/d"
    script("cnn_dailymail.py", f"{story}/cnn_stories {flags}").succeeded()
    theirs = files.read(shared / "formats/see-bin/train_000.bin")
    articles, _ = stored(tmp_path / "d", "train")
    assert len(articles) == len(stored(tmp_path / "d", "valid")[0]) == 10
    assert sum(ours == pair.article for ours, pair in zip(articles, theirs, strict=False)) >= 9
    assert (tmp_path / "d/dict.article.txt").read_text().startswith(vocab.read_text())


def test_newsroom(tmp_path):
    for name, record in zip(("train", "dev", "test"), files.RECORDS, strict=True):
        row = files.NEWSROOM | files.rows([record], ("text", "summary"))[0]
        save(tmp_path, {f"release/{name}.jsonl.gz": gzip.compress(json.dumps(row).encode())})
    script("newsroom.py", f"{tmp_path}/release --destdir {tmp_path}/d --lowercase").succeeded()
    assert stored(tmp_path / "d", "valid")[1] == ["zoë asked why ."]


def test_duc_keeps_a_models_vocabulary_and_is_scored_with_all_references(data, tmp_path):
    more = {
        "duc/docs/d2/AB": files.duc_document("AB", "No reference."),
        "duc/summaries/d1b/perdocs": files.duc_reference("XY-0", "Something else."),
    }
    folder = save(tmp_path, files.duc() | more)
    flags = f"{folder}/docs {folder}/summaries --vocab {data} --destdir {tmp_path}/d"
    assert "left out 1 documents" in script("duc2002.py", flags).succeeded().err
    dictionary = (tmp_path / "d/dict.article.txt").read_text()
    assert dictionary.startswith((data / "dict.article.txt").read_text())
    lines = (f"H-{n}\t-1\t{text}\n" for n, text in enumerate(stored(tmp_path / "d", "test")[1]))
    output = save(tmp_path, {"gen.out": "".join(lines)})
    scores = cbsum(f"score {output} {folder}/summaries --multi-reference best --json").out
    assert json.loads(scores)["rouge1"]["f"] == 100
    assert "|refs:1-2|" in scores
