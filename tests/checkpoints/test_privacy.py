"""An export holds no path, no held-out word, and no word of a single training article."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum, fairseq, train, write_records
from corpus_files import preprocess, stored
from fairseq_cbsum import CbsumError, Summarizer, TrainedModel
from fairseq_cbsum.data.dictionary import Occurrences, without_paths
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.nn import Encoder
from fairseq_cbsum.text.subwords import Subwords, codes_for, learn_codes

FIXTURES = Path(__file__).parents[1] / "fixtures"
PRIVATE = re.compile(rb"Quillby|Kx9041|Validson|Testerly|secret|/tmp/")
ARTICLES = [
    f"The {who} shut the {what} ." for who in ("mayor", "clerk") for what in ("pool", "gate")
]
SECRET = "Quillby shut the gate with Kx9041 Kx9041 Kx9041 ."
SPLITS = {
    "train": [*ARTICLES, SECRET, SECRET],
    "valid": ["The clerk met Validson and Quillby ."],
    "test": ["Testerly met Validson ."],
}
PLUGIN = f"--user-dir {Path(__file__).parents[2] / 'fairseq_cbsum'}"
LSTM = (
    "--arch lstm --encoder-embed-dim 4 --decoder-embed-dim 4 --decoder-out-embed-dim 4 "
    "--encoder-hidden-size 4 --decoder-hidden-size 4"
)
POINTER = (
    "--arch transformer_pointer_generator --encoder-layers 1 --decoder-layers 1 "
    "--encoder-embed-dim 8 --decoder-embed-dim 8 --encoder-ffn-embed-dim 8 "
    "--decoder-ffn-embed-dim 8 --encoder-attention-heads 1 --decoder-attention-heads 1"
)
OURS = "--arch cbsum_small --embed-dim 8 --encoder-dim 8 --decoder-dim 8"
RUN = (
    "--optimizer adam --lr 3e-2 --batch-size 6 --num-workers 0 --max-update 3 "
    "--save-interval 3 --validate-interval 3 --no-epoch-checkpoints --log-file secret.log"
)


def our_folder(place, flags=""):
    for split, texts in SPLITS.items():
        path = write_records(place / split, [{"article": x, "summary": x} for x in texts])
        flags += f" --{split} {path}"
    cbsum(f"preprocess {flags} --destdir {place}/secret-data").succeeded()


def fairseqs_folder(place, flags="", encode=str):
    for split, texts in SPLITS.items():
        for side in ("src", "tgt"):
            (place / f"{split}.{side}").write_text("".join(f"{encode(x)}\n" for x in texts))
        flags += f" --{split}pref {split}"
    fairseq("preprocess", f"-s src -t tgt {flags} --destdir secret-data", cwd=place).succeeded()


def leaks(export):
    files = filter(Path.is_file, export.rglob("*")) if export.is_dir() else [export]
    return PRIVATE.findall(b"".join(x.read_bytes() for x in files).replace(b" ", b""))


def summaries(model):
    return Summarizer.from_pretrained(model).summarize(ARTICLES, min_len=2, max_len=6)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("make", "flags", "model"),
    [
        (our_folder, "--bpe 200", f"--task cbsum {OURS} --criterion cbsum_xe"),
        (our_folder, "", f"--task cbsum_stock {POINTER} --criterion closed_book"),
        (fairseqs_folder, "--joined-dictionary", f"--task cbsum_stock {LSTM}"),
    ],
)
def test_an_export_is_private_and_equals_its_checkpoint(tmp_path, make, flags, model):
    make(tmp_path, flags)
    run = f"secret-data {PLUGIN} {model} {RUN} --save-dir secret-run"
    fairseq("train", run, cwd=tmp_path).succeeded()
    shutil.rmtree(tmp_path / "secret-data")
    cbsum(f"export {tmp_path}/secret-run {tmp_path}/export").succeeded()
    assert not leaks(tmp_path / "export")
    assert summaries(tmp_path / "export") == summaries(tmp_path / "secret-run")


def test_our_model_of_fairseqs_folder_remembers_which_words_are_private(tmp_path):
    fairseqs_folder(tmp_path, "--joined-dictionary")
    train("secret-data", "secret-run", RUN, OURS, cwd=tmp_path).succeeded()
    shutil.rmtree(tmp_path / "secret-data")
    cbsum(f"export {tmp_path}/secret-run {tmp_path}/export").succeeded()
    assert not leaks(tmp_path / "export")
    assert all(text and "madeupword" not in text for text in summaries(tmp_path / "export"))


def test_the_export_of_a_translation_model_needs_neither_its_data_nor_its_codes(tmp_path):
    codes = learn_codes(dict.fromkeys(" ".join(SPLITS["train"]).split(), 2), 200)
    (tmp_path / "secret.codes").write_text(codes)
    fairseqs_folder(tmp_path)
    flags = "--bpe subword_nmt --bpe-codes secret.codes --save-dir secret-run"
    fairseq("train", f"secret-data {LSTM} {RUN} {flags} --max-update 20", cwd=tmp_path).succeeded()
    cbsum(f"export {tmp_path}/secret-run {tmp_path}/export").succeeded()
    shutil.rmtree(tmp_path / "secret-data")
    (tmp_path / "secret.codes").unlink()
    assert not leaks(tmp_path / "export")
    words = {word for text in summaries(tmp_path / "export") for word in text.lower().split()}
    assert {word.strip(".") for word in words} <= {*" ".join(ARTICLES).lower().split(), ""}
    assert words


@pytest.mark.parametrize("has_data", [True, False])
def test_an_old_checkpoint_loses_the_words_that_are_known_to_be_private(tmp_path, has_data):
    """It is of release 0.1, with --bpe 200. Kx9041 is in one article, which is there twice."""
    old = shutil.copytree(FIXTURES / "private-words", tmp_path / "old")
    assert {b"Kx9041", b"secret"} <= {*leaks(old / "checkpoint.pt")}
    words = TrainedModel.load(old / "checkpoint.pt").description.vocabulary
    held_out = {word for word, count in zip(words.words, words.counts, strict=True) if not count}
    assert held_out
    if not has_data:
        shutil.rmtree(old / "secret-data")
    cbsum(f"export {old}/checkpoint.pt {tmp_path}/export").succeeded()
    assert {*leaks(tmp_path / "export")} <= (set() if has_data else {b"Kx9041", b"Quillby"})
    assert held_out.isdisjoint(TrainedModel.load(tmp_path / "export").vocabulary.ids)
    assert summaries(tmp_path / "export") == summaries(old / "checkpoint.pt")


def test_shards_and_copies_of_one_article_do_not_make_a_word_public(tmp_path):
    first = [{"article": "Ann has key7.", "references": ["key7", "key7 key7"]}]
    second = [{"article": "ANN has key7", "summary": "key7"}]
    paths = [write_records(tmp_path / name, x) for name, x in (("a", first), ("b", second))]
    preprocess(paths[0], tmp_path / "d", f"--train1 {paths[1]}").succeeded()
    words = DataFolder(tmp_path / "d").marked_words()
    assert words.first(words.public_size()).words == ["madeupword0000"]
    assert stored(tmp_path / "d", "train1")[0] == ["ANN has key7"]


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1), max_size=4))
def test_an_id_is_public_if_two_articles_have_it(blocks):
    found = Occurrences(6)
    for block in blocks:
        ids, articles = np.array(block).T
        found.add(ids, articles.astype(np.uint64))
    places = [{y for block in blocks for x, y in block if x == word} for word in range(6)]
    assert found.is_public.tolist() == [len(articles) > 1 for articles in places]


@given(st.lists(st.text("abc", min_size=1, max_size=7), min_size=1, max_size=6))
def test_fewer_merges_split_the_public_words_as_before(public):
    codes = learn_codes(dict.fromkeys([*public, "abzzy"], 2), 12)
    pieces = [Subwords(codes).split(word) for word in public]
    fewer = codes_for(codes, [piece for word in pieces for piece in word])
    assert [Subwords(fewer).split(word) for word in public] == pieces
    assert "z" not in fewer


def test_a_users_flags_lose_their_paths_and_nothing_else(tmp_path):
    (tmp_path / "terms").touch()
    paths = {"a": "x/y", "b": "~", "c": "list.txt", "d": "terms", "cache_dir": "c", "e": "C:\\x"}
    others = {"gamma": "2/3", "kind": "dot", "betas": "(0.9, 0.98)", "size": 3, "none": None}
    found = without_paths(paths | others | {"several": ["/a", "b"]}, tmp_path / "run/model.pt")
    assert found == dict.fromkeys(paths, "") | others | {"several": ["", "b"]}


class ReadingEncoder(Encoder):
    def __init__(self, config, *arguments):
        super().__init__(config, *arguments)
        assert config.options["name"]
        if config.options["table"]:
            table = Path(config.options["table"])
            scale = float((table / "vocab.txt" if table.is_dir() else table).read_text())
            self.embedding.register_forward_hook(lambda _, inputs, output: scale * output)


def extension(table):
    model = TrainedModel.load(FIXTURES / "export-1/model")
    options = {"name": "owner/model", "table": str(table), "notes": "secret/notes"}
    config = replace(model.metadata.config, options=options)
    classes = {"encoder": f"{__name__}:ReadingEncoder"}
    return model.rebuilt(replace(model.metadata, config=config, classes=classes))


def test_an_extension_keeps_a_name_that_it_needs_but_is_refused_a_path(tmp_path):
    extension("").write(tmp_path)
    options = json.loads((tmp_path / "model.json").read_text())["model"]["options"]
    assert options == {"name": "owner/model", "table": "", "notes": ""}
    (tmp_path / "table").write_text("2")
    with pytest.raises(CbsumError, match="needs --table"):
        extension(tmp_path / "table").write(tmp_path)


def test_an_extensions_pretrained_model_goes_into_the_export_without_its_path(tmp_path):
    bert, first, second = (tmp_path / name for name in ("secret-bert", "first", "second"))
    bert.mkdir()
    first.mkdir()
    (bert / "config.json").write_text(json.dumps({"_name_or_path": str(bert), "hidden_size": 8}))
    (bert / "vocab.txt").write_text("2")
    (bert / "train.jsonl").write_text(SECRET)
    model = extension(bert)
    model.write(first)
    shutil.rmtree(bert)
    for flags in ("", "--overwrite"):
        cbsum(f"export {first} {second} {flags}").succeeded()
    shutil.rmtree(first)
    assert not leaks(second)
    assert json.loads((second / "pretrained/config.json").read_text()) == {"hidden_size": 8}
    assert TrainedModel.load(second).encode(SECRET).h.equal(model.encode(SECRET).h)
