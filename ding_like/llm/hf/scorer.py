"""A Hugging Face classifier as a scorer."""

from collections.abc import Sequence
from typing import Any

import torch

from ding_like.llm.contracts import Scorer, in_chunks, require_number
from ding_like.llm.hf.loading import longest_input, open_model
from ding_like.utils.errors import ConfigError, did_you_mean


class ClassifierScorer(Scorer):
    """The probability of `label`, by default the one called positive. A reward model's single output stays as it is.

    A text that is too long for the model loses its end.
    """

    def __init__(
        self,
        model: Any,
        label: str | None = None,
        *,
        tokenizer: Any = None,
        device: str | torch.device | None = None,
        batch_size: int = 32,
    ) -> None:
        self.model, self.tokenizer = open_model("AutoModelForSequenceClassification", model, tokenizer, torch.float32)
        self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        config, self._limit = self.model.config, longest_input(self.model, self.tokenizer)
        # A decoder finds each text's last token by the padding, and so without a token for that takes one at a time.
        self._pads = config.pad_token_id is not None and config.pad_token_id == self.tokenizer.pad_token_id
        self.batch_size = require_number(self, "batch_size", batch_size, 1) if self._pads else 1
        labels = {name.lower(): index for index, name in config.id2label.items()}
        wanted = (label or (next(iter(labels)) if len(labels) == 1 else "positive")).lower()
        if wanted not in labels:
            raise ConfigError(
                f"The scorer has no label '{label or wanted}'. Name the one to reward."
                + did_you_mean(label or "", config.id2label.values())
            )
        self._column = labels[wanted]

    @torch.no_grad()
    def score(self, texts: Sequence[str]) -> list[float]:
        scores, by_length = [0.0] * len(texts), sorted(range(len(texts)), key=lambda row: len(texts[row]))
        for rows in in_chunks(by_length, self.batch_size):
            logits = self.model.eval()(**self._encoded([texts[row] for row in rows])).logits.float()
            if self.model.config.problem_type == "multi_label_classification":
                logits = logits.sigmoid()
            elif logits.shape[1] > 1 and self.model.config.problem_type != "regression":
                logits = logits.softmax(1)
            for row, score in zip(rows, logits[:, self._column].tolist(), strict=True):
                scores[row] = score
        return scores

    def _encoded(self, texts: list[str]) -> Any:
        if not self.tokenizer.num_special_tokens_to_add():  # Then an empty text would have no token at all.
            texts = [text or " " for text in texts]
        options = {"padding": self._pads, "truncation": True, "max_length": self._limit, "split_special_tokens": True}
        # Padding on the left would shift the positions. XLNet alone needs it, as it reads the last place.
        side = "left" if self.model.config.model_type == "xlnet" else "right"
        return self.tokenizer(texts, return_tensors="pt", padding_side=side, **options).to(self.model.device)
