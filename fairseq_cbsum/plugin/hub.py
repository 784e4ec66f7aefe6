"""fairseq's hub interface, with scores for given summaries."""

from collections.abc import Sequence
from typing import Any

from fairseq import utils
from fairseq.hub_utils import GeneratorHubInterface

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.dataset import SummaryDataset, TextList


class SummaryHub(GeneratorHubInterface):
    """What ``CbsumModel.from_pretrained`` returns. It takes raw text, and gives tokenised text.

    Args:
        cfg: The checkpoint's whole config.
        task: Its task.
        models: One model, or the members of an ensemble.
    """

    def __init__(self, cfg: Any, task: Any, models: Sequence[Any]) -> None:
        super().__init__(cfg, task, models)
        self.tokenizer = task.build_tokenizer(cfg.tokenizer)

    def score(
        self,
        sentences: str | Sequence[str],
        summaries: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Any:
        """Score a summary of each article.

        Args:
            sentences: An article, or a list of them.
            summaries: As many summaries. By default the model's own best ones are scored.
            **options: fairseq's decoding options, such as ``lenpen``.

        Returns:
            For each article a dictionary as fairseq makes them, with ``tokens``, their
            ``positional_scores`` in nats, the mean ``score``, and ``attention`` [S, T].
        """
        if isinstance(sentences, str):
            return self.score(
                [sentences], [summaries] if isinstance(summaries, str) else summaries, **options
            )[0]
        articles = [*map(self.encode, sentences)]
        if summaries is None:
            targets = [best["tokens"] for best, *_ in self.generate(articles, **options)]
        elif isinstance(summaries, str) or len(summaries) != len(articles):
            raise CbsumError(
                f"summaries must be a list with one for each of {len(articles)} articles"
            )
        else:
            targets = [*map(self.encode, summaries)]
        kept = {name: x for name, x in options.items() if name in ("lenpen", "unnormalized")}
        generator = self.task.build_generator(self.models, dict(kept, score_reference=True))
        pairs = SummaryDataset(TextList(articles), TextList(targets), self.task.max_lengths, False)
        size, scored = self.cfg.dataset.batch_size or 32, []
        for start in range(0, len(pairs), size):
            batch = pairs.collater([pairs[i] for i in range(start, min(start + size, len(pairs)))])
            batch = utils.apply_to_sample(lambda x: x.to(self.device), batch)
            scored += [best for best, *_ in generator.generate(self.models, batch)]
        return scored
