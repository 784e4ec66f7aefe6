"""An export's card, models on a hub, and averaged checkpoints."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from commands import cbsum, load
from fairseq_cbsum import CbsumError, Summarizer, TrainedModel, export_model
from fairseq_cbsum.checkpoints import SavedModel
from fairseq_cbsum.checkpoints.card import model_card
from fairseq_cbsum.checkpoints.metadata import fairseq_metadata

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPORT, STOCK = FIXTURES / "export-1/model", FIXTURES / "stock-2/model.pt"
ARTICLE = "The mayor shut the pool on Monday. It will open again in May."
COMMIT = "c" * 40


@pytest.fixture
def last(tmp_path):
    """The checkpoint of a second stage, with its data folder and the first stage's."""
    run = shutil.copytree(FIXTURES / "format-1", tmp_path / "secret") / "run"
    changed(run / "coverage/checkpoint_last.pt", run / "xe/checkpoint_last.pt", coverage=False)
    return run / "coverage/checkpoint_last.pt"


def changed(source, file, factor=1, part="model", **flags):
    state = load(source)
    state["cfg"][part] |= flags
    state["model"] = {name: x * factor for name, x in state["model"].items()}
    state["extra_state"].setdefault("val_loss", None)
    torch.save(state, file)
    return file


def test_the_card_has_the_data_the_recipe_and_the_validation_scores(last, tmp_path):
    yaml = pytest.importorskip("yaml")
    lines = [
        {"valid_loss": loss, "valid_rougeL": rouge, "valid_num_updates": updates}
        for loss, rouge, updates in (("0.2424", "31.5", "194"), ("0.2424", "99.9", "200"))
    ]
    last.with_name("train.log").write_text("\n".join(map(json.dumps, lines)))
    export_model(last, tmp_path / "m")
    card = (tmp_path / "m/README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["pipeline_tag"] == "summarization"
    index = (tmp_path / "secret/data/train.article-summary.article.idx").stat().st_size
    assert f"train: {(index - 26) // 12} pairs" in card
    first, second = (line for line in card.splitlines() if line.startswith("    --arch"))
    assert "--coverage " not in first
    assert all(x in second for x in ("--coverage ", "--gamma 2/3", "--lr 0.05", "--batch-size 8"))
    assert "validation `loss`: 0.2424\n- validation `rougeL`: 31.5" in card
    assert "secret" not in card


def test_the_card_does_not_count_another_corpus_of_the_same_name(tmp_path):
    shutil.copytree(FIXTURES / "data-3", tmp_path / "data")
    export_model(shutil.copy(FIXTURES / "format-2/checkpoint.pt", tmp_path), tmp_path / "m")
    assert "## Data\n\nNot known" in (tmp_path / "m/README.md").read_text()


def test_a_flag_stays_text_in_the_card_of_any_model_and_a_path_stays_out():
    state = load(STOCK)
    state["cfg"]["task"] |= {"source_prefix": "say:\n\n<img src=x>", "pretrained": "secret/t5"}
    metadata = fairseq_metadata(state["task_state"], STOCK)
    card = model_card(SavedModel(STOCK, state), metadata, "Load it.", "transformers")
    (line,) = [line for line in card.splitlines() if "<img" in line]
    assert line.startswith("    --arch lstm --task translation")
    assert "library_name: transformers" in card
    assert "secret" not in card


def test_an_edited_card_and_a_clones_files_are_never_lost(last, tmp_path):
    clone, card = tmp_path / "clone", tmp_path / "clone/README.md"
    (clone / ".git").mkdir(parents=True)
    (clone / ".gitattributes").write_text("*.safetensors filter=lfs")
    export_model(last, clone)
    export_model([last, last], clone, overwrite=True)
    assert "average of 2" in card.read_text()
    assert (clone / ".git").is_dir()
    assert (clone / ".gitattributes").read_text() == "*.safetensors filter=lfs"

    edited = card.read_text().replace("tags:", "license: mit\ntags:")
    card.write_text(edited)
    assert (
        "README.md was written or edited" in cbsum(f"export {last} {clone} --overwrite").refusal()
    )
    for folder in (tmp_path / "half", clone):
        export_model(clone, folder, half=True, overwrite=True)
        assert (folder / "README.md").read_text() == edited


def test_checkpoints_are_averaged_and_lose_their_scores(last, tmp_path):
    others = [changed(last, last.with_name(f"{x}.pt"), x) for x in (2, 6)]
    cbsum(f"export {last} {others[0]} {others[1]} {tmp_path}/m").succeeded()
    mean, own = (TrainedModel.load(x).network.state_dict() for x in (tmp_path / "m", last))
    torch.testing.assert_close(mean, {name: 3 * own[name] for name in mean})
    assert "## Scores\n\nNot known" in (tmp_path / "m/README.md").read_text()


def test_fairseqs_own_models_are_averaged_and_no_checkpoint_is_replaced(tmp_path):
    first, second = (changed(STOCK, tmp_path / f"{x}.pt", x) for x in (1, 3))
    export_model([first, second], tmp_path / "mean.pt")
    expected = {name: 2 * x for name, x in load(STOCK)["model"].items()}
    torch.testing.assert_close(load(tmp_path / "mean.pt")["model"], expected)
    before = second.read_bytes()
    assert "add a destination" in cbsum(f"export {first} {second} --overwrite").refusal()
    assert second.read_bytes() == before


def test_different_models_are_not_averaged(last, tmp_path):
    state = load(FIXTURES / "format-2/checkpoint.pt")
    state["task_state"]["vocabulary"] = "other" + state["task_state"]["vocabulary"]
    torch.save(state, tmp_path / "words.pt")
    pairs = {
        "their --arch": (last, STOCK),
        "their --coverage": (last, last.parents[1] / "xe"),
        "their --seed": (last, changed(last, last.with_name("2.pt"), part="common", seed=2)),
        "their vocabularies": (FIXTURES / "format-2/checkpoint.pt", tmp_path / "words.pt"),
        "only checkpoints": (EXPORT, last),
    }
    for message, pair in pairs.items():
        with pytest.raises(CbsumError, match=message):
            export_model(pair, tmp_path / "m")
    assert not (tmp_path / "m").exists()


class Hub(BaseHTTPRequestHandler):
    """As much of the hub's protocol as a download needs."""

    def do_GET(self):
        self.server.requests.append(self.path)
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        name, action = "/".join(parts[:2]), parts[2:3]
        files = self.server.repositories.get(name)
        if files is None:
            self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif action == ["tree"]:
            listed = [
                {"type": "file", "path": k, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for k, x in files.items()
            ]
            self.answer(json.dumps(listed).encode())
        elif action != ["resolve"]:
            about = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": x} for x in files]}
            self.answer(json.dumps(about).encode())
        elif name == "me/gated":
            self.answer(b"", 403, {"X-Error-Code": "GatedRepo"})
        else:
            content = files["/".join(parts[4:])]
            self.answer(content, 200, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'})

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=None):
        self.send_response(status)
        always = {"Content-Length": str(len(content)), "X-Repo-Commit": COMMIT}
        for name, value in (always | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    export = {file.name: file.read_bytes() for file in EXPORT.iterdir()}
    unwanted = dict.fromkeys(["code.py", "pytorch_model.bin", "old/model.safetensors"], b"no")
    t5 = dict.fromkeys(["config.json", "model.safetensors", "spiece.model"], b"{}")
    server.requests = []
    server.repositories = {
        "me/news": export | unwanted,
        "me/gated": export,
        "me/t5": t5 | unwanted,
        "me/pickled": {"config.json": b"{}"} | unwanted,
    }
    # The library has read HF_ENDPOINT and its other variables into these.
    url = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    Path("article.txt").write_text(ARTICLE)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(requests=server.requests, stop=stop)
    stop()


def test_a_model_loads_by_its_hub_id_and_then_from_the_cache(hub):
    expected = Summarizer.from_pretrained(EXPORT).summarize(ARTICLE)
    result = cbsum("summarize --model me/news article.txt --quiet").succeeded()
    assert (result.out.strip(), result.err) == (expected, "")
    fetched = {x.partition(f"{COMMIT}/")[2] for x in hub.requests if "/resolve/" in x}
    assert fetched == {file.name for file in EXPORT.iterdir()}
    hub.stop()
    assert Summarizer.from_pretrained("me/news").summarize(ARTICLE) == expected
    assert "cannot be downloaded" in cbsum("summarize --model me/other article.txt").refusal()


def test_a_model_of_transformers_comes_without_pickles_and_code(hub, tmp_path):
    """The server's files are no real model, so they get as far as transformers."""
    assert "transformers cannot load it" in cbsum("summarize --model me/t5 article.txt").refusal()
    files = {file.name for file in tmp_path.glob("cache/*t5/snapshots/*/*")}
    assert files == {"config.json", "model.safetensors", "spiece.model"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("me/gated", "is gated"), ("me/none", "no such model on the hub"), ("me/pickled", "pickle")],
)
def test_a_model_that_the_hub_does_not_give_gets_one_line(hub, name, message):
    assert message in cbsum(f"summarize --model {name} article.txt").refusal()


def test_a_local_path_is_never_sent_to_the_hub(hub):
    shutil.copytree(EXPORT, "me/news")
    assert TrainedModel.load("me/news").path == Path("me/news")
    names = ["me/t5", "checkpoints/checkpoint_best.pt", "runs/best.pt", "my/model.json"]
    for name in (*names, "./you/news", "you/news/", "a/b/c", "news", Path("you/news")):
        with pytest.raises(CbsumError, match=r"no such checkpoint or folder$"):
            TrainedModel.load(name)
    assert hub.requests == []
