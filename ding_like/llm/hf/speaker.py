"""A causal model that continues texts and scores continuations."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ding_like.llm.contracts import in_chunks
from ding_like.llm.hf.encoding import Encoding
from ding_like.llm.hf.loading import library
from ding_like.llm.hf.sampling import Sampling


class Reading(NamedTuple):
    """What a model makes of continuations, whose tokens are [B, T]. Each position is the one before its token."""

    logits: Tensor
    hidden: Any
    tokens: Tensor
    mask: Tensor

    def logprobs(self) -> Tensor:
        losses = torch.nn.functional.cross_entropy(
            self.logits.flatten(0, 1).float(), self.tokens.flatten(), reduction="none"
        )
        return torch.where(self.mask, -losses.view(self.tokens.shape), 0.0)


class Speaker:
    """`within` is entered around each use of the model, as to turn an adapter off."""

    def __init__(
        self, model: Any, encoding: Encoding, bfloat16: bool, within: Callable[[], Any] = contextlib.nullcontext
    ) -> None:
        self.model, self.encoding, self.bfloat16, self.within = model, encoding, bfloat16, within
        self._takes = inspect.signature(model.forward).parameters.keys()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        self.model.eval()  # Dropout would make two passes over one text disagree.
        with self.within(), torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bfloat16):
            yield

    def _padded(self, rows: Sequence[Sequence[int]], left: bool) -> tuple[Tensor, Tensor]:
        lengths, width = torch.tensor([*map(len, rows)]), max(map(len, rows))
        mask = torch.arange(width) < lengths[:, None]
        mask = mask.flip(1) if left else mask
        ids = torch.full(mask.shape, self.encoding.pad)
        ids[mask] = torch.tensor([token for row in rows for token in row], dtype=torch.int64)
        return ids.to(self.model.device), mask.to(self.model.device)

    def mask(self, continuations: Sequence[str]) -> Tensor:
        return self._padded(self.encoding.continuations(continuations), left=False)[1]

    def read(self, contexts: Sequence[str], continuations: Sequence[str], hidden: bool = False) -> Reading:
        """Contexts are padded on the left, so that the costly last layer runs only where the continuations are."""
        following = self.encoding.continuations(continuations)
        before, before_mask = self._padded(self.encoding.contexts(contexts, following), left=True)
        tokens, mask = self._padded(following, left=False)
        width, seen = tokens.shape[1], torch.cat([before_mask, mask[:, :-1]], 1).long()
        optional = {"position_ids": (seen.cumsum(1) - 1).clamp(min=0), "logits_to_keep": max(width, 1)}
        with self._running():
            output = self.model(
                input_ids=torch.cat([before, tokens[:, :-1]], 1),
                attention_mask=seen,
                use_cache=False,
                output_hidden_states=hidden,
                **{name: value for name, value in optional.items() if name in self._takes},
            )
        last = slice(-width, None) if width else slice(0)
        return Reading(output.logits[:, last], output.hidden_states[-1][:, last] if hidden else None, tokens, mask)

    @torch.no_grad()
    def generate(self, contexts: Sequence[str], sampling: Sampling, rows: int) -> list[str]:
        """Continue up to `rows` contexts at once."""
        if not sampling.max_new_tokens or not contexts:
            return [self.encoding.decoded([]) for _ in contexts]
        transformers, texts = library("transformers"), list[str]()
        plain = transformers.GenerationConfig(
            max_new_tokens=sampling.max_new_tokens,
            eos_token_id=self.encoding.stops or None,
            pad_token_id=self.encoding.pad,
        )
        # A model's own settings, such as a penalty on repeats, would fill whatever is left open here.
        own, self.model.generation_config = self.model.generation_config, plain
        try:
            for part in in_chunks(self.encoding.contexts(contexts), rows):
                ids, mask = self._padded(part, left=True)
                with self._running():
                    output = self.model.generate(
                        ids, attention_mask=mask.long(), logits_processor=transformers.LogitsProcessorList([sampling])
                    )
                texts += map(self.encoding.decoded, output[:, ids.shape[1] :].tolist())
        finally:
            self.model.generation_config = own
        return texts
