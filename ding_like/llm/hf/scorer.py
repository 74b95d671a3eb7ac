"""A Hugging Face classifier as a scorer."""

from collections.abc import Sequence

import torch

from ding_like.llm.contracts import Scorer, in_chunks, require_number
from ding_like.llm.hf.chat import ChatFormat
from ding_like.llm.hf.encoding import special_token_escaper
from ding_like.llm.hf.loading import Model, Name, Tokenizer, longest_input, open_model
from ding_like.llm.utterance import Utterance, message
from ding_like.utils.errors import ConfigError, did_you_mean


class ClassifierScorer(Scorer):
    """Scores texts with a Hugging Face classifier or reward model.

    A classifier's score is the probability of `label`. A reward model's score is its single output. In a config, the
    first three arguments are `env.scorer`, `env.scorer_label` and `env.scorer_reads`.

    | `reads` | The model is given | A text that is too long loses |
    |---|---|---|
    | `text` | The answer alone | Its end |
    | `chat` | The prompt and the answer, in the scorer's own chat template | Its beginning |
    | `pair` | The prompt and the answer as two texts, as for a cross-encoder | The end of the longer text |

    The default is `chat` for a model with one output and a chat template, and otherwise `text`. A model with one output
    and no template might expect `text` or `pair`, so a config must say which.

    The texts that a problem gives to its scorer carry their prompts. A plain string is scored as it is.

    Args:
        model: A hub name, a folder or a model.
        label: The label to reward. By default, `positive`.
        reads: What the model is given. See the table.
        tokenizer: By default, the model's own.
        device: By default, the GPU if there is one.
        batch_size: The most texts in one forward pass.
    """

    def __init__(
        self,
        model: "Name | Model",
        label: str | None = None,
        *,
        reads: str | None = None,
        tokenizer: "Name | Tokenizer | None" = None,
        device: str | torch.device | None = None,
        batch_size: int = 32,
    ) -> None:
        if reads not in (None, "text", "pair", "chat"):
            raise ConfigError(f"ClassifierScorer reads 'text', 'pair' or 'chat', not {reads!r:.80}.")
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
        self.reads = reads or ("chat" if len(labels) == 1 and self.tokenizer.chat_template else "text")
        if self.reads == "chat" and not self.tokenizer.chat_template:
            raise ConfigError(
                "The scorer's tokenizer has no template for 'chat'. Set env.scorer_reads (in Python, reads) to "
                "'pair' or 'text'."
            )
        self._format = ChatFormat(self.tokenizer) if self.reads == "chat" else None
        self._escape = special_token_escaper(self.tokenizer)

    @torch.no_grad()
    def score(self, texts: Sequence[str]) -> list[float]:
        scores, by_length = [0.0] * len(texts), sorted(range(len(texts)), key=lambda row: len(texts[row]))
        for rows in in_chunks(by_length, self.batch_size):
            logits = self.model.eval()(**self._batch([texts[row] for row in rows])).logits.float()
            if self.model.config.problem_type == "multi_label_classification":
                logits = logits.sigmoid()
            elif logits.shape[1] > 1 and self.model.config.problem_type != "regression":
                logits = logits.softmax(1)
            for row, score in zip(rows, logits[:, self._column].tolist(), strict=True):
                scores[row] = score
        return scores

    def _batch(self, texts: list[str]) -> dict[str, torch.Tensor]:
        rows = [self._encoded(text) for text in texts]
        if self._pads:
            # Padding on the left would shift the positions. XLNet alone needs it, as it reads the last place.
            side = "left" if self.model.config.model_type == "xlnet" else "right"
            columns = self.tokenizer.pad(rows, padding_side=side, verbose=False)
        else:
            columns = {name: [column] for name, column in rows[0].items()}
        return {name: torch.tensor(column, device=self.model.device) for name, column in columns.items()}

    def _encoded(self, text: str) -> dict[str, list[int]]:
        """A text that is too long loses its end, and a pair the end of its longer part."""
        dialogue = text.dialogue if isinstance(text, Utterance) else ()
        if self._format and dialogue:
            safe = [message(each["role"], self._escape(each["content"])) for each in dialogue]
            return self._chat(self._format.render(safe, open_answer=False))
        if self._format and self._format.has_template(text):
            return self._chat(text)
        if self.reads == "pair" and dialogue:
            texts = ["\n\n".join(each["content"] for each in dialogue[:-1]), dialogue[-1]["content"] or " "]
        else:  # Without special tokens, an empty text would have no token at all.
            texts = [text if text or self.tokenizer.num_special_tokens_to_add() else " "]
        return dict(self.tokenizer(*texts, truncation=True, max_length=self._limit, split_special_tokens=True))

    def _chat(self, text: str) -> dict[str, list[int]]:
        """One that is too long loses its beginning, as the score is read from the end of the answer."""
        row = self.tokenizer(text, add_special_tokens=False, verbose=False)
        kept = int(row["input_ids"][:1] == [self.tokenizer.bos_token_id])
        return {name: each[:kept] + each[kept:][kept - self._limit :] for name, each in row.items()}
