"""What fairseq's users expect of any model."""

import pytest
import safetensors.torch
import torch

from commands import cbsum, generate, load, read_records, train
from fairseq_cbsum import CbsumError, CbsumModel


@pytest.mark.parametrize("criterion", ["cbsum_xe", "cbsum_rl --rl-lambda 0.5"])
def test_label_smoothing_raises_the_loss_of_a_good_model_but_not_its_parts(
    data, trained, tmp_path, criterion
):
    flags = f"--criterion {criterion} --coverage --finetune-from-model {trained} --max-update 1"
    plain, smooth = (
        train(data, tmp_path / x, f"{flags} --truncate-source --label-smoothing {x}").logged(
            "train"
        )[0]
        for x in ("0", "0.1")
    )
    assert smooth["loss"] > plain["loss"] + 0.1
    assert smooth["pointer_loss"] == pytest.approx(plain["pointer_loss"], abs=1e-3)


@pytest.mark.parametrize("start", ["checkpoint", "export"])
def test_the_average_starts_from_the_fine_tuned_weights_and_can_be_exported(
    data, trained, tmp_path, start
):
    origin = trained
    if start == "export":
        cbsum(f"export {trained} {(origin := tmp_path / 'origin')}").succeeded()
    assert "--store-ema" in cbsum(f"export {trained} {tmp_path}/none --ema").refusal()
    flags = f"--coverage --finetune-from-model {origin} --store-ema --ema-decay 0.75 --max-update 1"
    train(data, tmp_path / "m", flags).succeeded()
    cbsum(f"export {tmp_path}/m {tmp_path}/mean --ema").succeeded()
    old, new = load(trained)["model"], load(tmp_path / "m")["model"]
    for name, mean in safetensors.torch.load_file(tmp_path / "mean/model.safetensors").items():
        then, now = old[f"summarizer.{name}"], new[f"summarizer.{name}"]
        assert not torch.equal(then, now)
        # With no checkpoint to load, fairseq starts the average after the first update.
        torch.testing.assert_close(mean, now if start == "export" else 0.75 * then + 0.25 * now)


def test_the_hub_scores_summaries_and_shows_the_models_parts(corpus, data, trained):
    hub = CbsumModel.from_pretrained(trained.parent, trained.name, data)
    records = read_records(corpus / "test.jsonl")
    printed = generate(data, trained, "--score-reference").succeeded()
    scored = hub.score([x["article"] for x in records], printed.texts("T"))
    bits = [float(rows[0][0]) for rows in printed.rows("H").values()]
    assert [float(x["score"]) / 0.693147 for x in scored] == pytest.approx(bits, abs=1e-3)
    article = records[0]["article"]
    own, (best, *_) = hub.score(article, beam=3), hub.generate(hub.encode(article), beam=3)
    assert own["tokens"].tolist() == best["tokens"].tolist()
    assert float(own["score"]) == pytest.approx(float(best["score"]), abs=1e-4)
    with pytest.raises(CbsumError, match="one for each of 2"):
        hub.score([article, article], ["Rain."])

    (model,) = hub.models
    encoded = model.encoder(hub.encode(article)[None, :-1], src_lengths=None)
    log_probs, extra = model.decoder(best["tokens"].roll(1)[None], encoder_out=encoded)
    torch.testing.assert_close(log_probs.exp().sum(dim=2), torch.ones(1, len(best["tokens"])))
    torch.testing.assert_close(extra["attn"][0].t(), own["attention"], atol=1e-5, rtol=0)
