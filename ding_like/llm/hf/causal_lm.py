"""A causal model that continues texts and scores continuations."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_like.llm.contracts import in_chunks
from ding_like.llm.hf.encoding import Encoding
from ding_like.llm.hf.loading import Model, library
from ding_like.llm.hf.sampling import Sampling
from ding_like.llm.utterance import Utterance
from ding_like.utils.errors import ConfigError

_MOST_ROWS, _MOST_LOGITS = 16, 2**27
"""Of one pass without gradients. That many logits take half a gigabyte."""
_FAR_FROM_ZERO = 16
"""From here on, bfloat16 rounds a logit to eighths or worse. GPT-2's are about -100, and round to halves."""


class TokenOutputs(NamedTuple):
    """A model's outputs for continuations, whose tokens are [B, T]. Each position is the one before its token."""

    logits: Tensor
    hidden: Tensor | None
    tokens: Tensor
    mask: Tensor

    def logprobs(self) -> Tensor:
        losses = torch.nn.functional.cross_entropy(
            self.logits.flatten(0, 1).float(), self.tokens.flatten(), reduction="none"
        )
        return torch.where(self.mask, -losses.view(self.tokens.shape), 0.0)


class CausalLM:
    """`adapter_context` is entered around each use of the model, as to turn an adapter off."""

    def __init__(
        self,
        model: Model,
        encoding: Encoding,
        bfloat16: bool,
        adapter_context: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        self.model, self.encoding, self.bfloat16, self.adapter_context = model, encoding, bfloat16, adapter_context
        self._takes = inspect.signature(model.forward).parameters.keys()
        self._has_float32_head = False
        self._pads_left = self._probe()

    @torch.no_grad()
    def _probe(self) -> bool:
        """Return whether the model ignores padding on the left. No config says so, nor whether it looks ahead."""
        a, b, c = (self.encoding.vocabulary * tenths // 10 for tenths in (3, 5, 7))
        ids, mask = self._padded([[a, b, c, c], [a, b, a, b], [a, b]], left=True)
        logits = self._forward(ids, mask, 4).logits
        is_coarse = self.bfloat16 or self.model.dtype != torch.float32
        if is_coarse and logits.abs().median() > _FAR_FROM_ZERO:
            self._has_float32_head = type(self.model.get_output_embeddings()) is nn.Linear
            logits = self._forward(ids, mask, 4).logits
        plain, other_end, padded = logits.float().log_softmax(2)
        noise = (0.1 if is_coarse else 0.002) * plain[:2].std()
        if (other_end[:2] - plain[:2]).std() > noise:
            raise ConfigError(
                f"This {type(self.model).__name__} sees the tokens after the one it predicts, as an encoder does. "
                "Take a causal model, such as GPT-2 or Llama."
            )
        return bool((padded[2:] - plain[:2]).std() <= noise)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.model.eval()  # Dropout would make two passes over one text disagree.
        with (
            self.model.get_output_embeddings().register_forward_hook(_in_float32)
            if self._has_float32_head
            else nullcontext(),
            self.adapter_context(),
            torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bfloat16),
        ):
            yield

    def _forward(self, ids: Tensor, mask: Tensor, kept: int, hidden: bool = False) -> Any:
        """The logits cover at least the last `kept` places."""
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": kept}
        with self._running():
            return self.model(
                input_ids=ids,
                attention_mask=mask.long(),
                use_cache=False,
                output_hidden_states=hidden,
                **{name: value for name, value in optional.items() if name in self._takes},
            )

    def _padded(self, rows: Sequence[Sequence[int]], left: bool) -> tuple[Tensor, Tensor]:
        lengths, width = torch.tensor([*map(len, rows)]), max(map(len, rows))
        mask = torch.arange(width) < lengths[:, None]
        mask = mask.flip(1) if left else mask
        ids = torch.full(mask.shape, self.encoding.pad)
        ids[mask] = torch.tensor([token for row in rows for token in row], dtype=torch.int64)
        return ids.to(self.model.device), mask.to(self.model.device)

    def mask(self, continuations: Sequence[str]) -> Tensor:
        return self._padded(self.encoding.continuations(continuations), left=False)[1]

    def rows_at_once(self, contexts: Sequence[str], continuations: Sequence[str]) -> int:
        """Return how many of these to read in one pass without gradients."""
        places = max(map(len, self.encoding.continuations(continuations))) + 1
        if not (self._pads_left and "logits_to_keep" in self._takes):
            places += max(map(len, self.encoding.contexts(contexts)))
        return max(1, min(_MOST_ROWS, _MOST_LOGITS // (places * self.encoding.vocabulary)))

    def outputs(self, contexts: Sequence[str], continuations: Sequence[str], hidden: bool = False) -> TokenOutputs:
        following = self.encoding.continuations(continuations)
        reserved = [text.reserved if isinstance(text, Utterance) else 0 for text in continuations]
        leading = self.encoding.contexts(contexts, [*map(max, reserved, map(len, following))])
        tokens, mask = self._padded(following, left=False)
        width = tokens.shape[1]
        if self._pads_left and max(map(len, leading)) + width <= self.encoding.limit:
            # The continuations line up, so the costly last layer runs only where they are.
            before, before_mask = self._padded(leading, left=True)
            ids, seen = torch.cat([before, tokens[:, :-1]], 1), torch.cat([before_mask, mask[:, :-1]], 1)
            kept = max(width, 1)
            places: Any = slice(None), slice(-width, None) if width else slice(0)
        else:
            ids, seen = self._padded([[*a, *b[:-1]] for a, b in zip(leading, following, strict=True)], left=False)
            kept = ids.shape[1] - min(map(len, leading)) + 1
            from_the_end = torch.tensor([[len(row) - 1 - ids.shape[1]] for row in leading]) + torch.arange(width)
            places = torch.arange(len(ids))[:, None], from_the_end.clamp(max=-1)
        output = self._forward(ids, seen, kept, hidden)
        return TokenOutputs(output.logits[places], output.hidden_states[-1][places] if hidden else None, tokens, mask)

    @torch.no_grad()
    def generate(self, contexts: Sequence[str], sampling: Sampling, rows: int) -> list[Utterance]:
        """Continue up to `rows` contexts at once."""
        if not sampling.max_new_tokens or not contexts:
            return [self.encoding.decoded([]) for _ in contexts]
        transformers, texts = library("transformers"), [Utterance.of([""])] * len(contexts)
        leading, groups = self.encoding.contexts(contexts), defaultdict(list)
        for row, context in enumerate(leading):
            groups[0 if self._pads_left else len(context)].append(row)
        plain = transformers.GenerationConfig(
            max_new_tokens=sampling.max_new_tokens,
            eos_token_id=self.encoding.stops or None,
            pad_token_id=self.encoding.pad,
            # transformers' cache for RWKV mixes the rows of a batch.
            use_cache=self.model.config.model_type != "rwkv",
        )
        # A model's own settings, such as a penalty on repeats, would fill whatever is left open here.
        own, self.model.generation_config = self.model.generation_config, plain
        try:
            for part in (part for group in groups.values() for part in in_chunks(group, rows)):
                ids, mask = self._padded([leading[row] for row in part], left=True)
                with self._running():
                    output = self.model.generate(
                        ids, attention_mask=mask.long(), logits_processor=transformers.LogitsProcessorList([sampling])
                    )
                for row, new in zip(part, output[:, ids.shape[1] :].tolist(), strict=True):
                    texts[row] = self.encoding.decoded(new)
        finally:
            self.model.generation_config = own
        return texts


def _in_float32(head: nn.Linear, inputs: tuple[Tensor], _rounded: Tensor) -> Tensor:
    with torch.autocast(inputs[0].device.type, enabled=False):
        bias = None if head.bias is None else head.bias.float()
        return nn.functional.linear(inputs[0].float(), head.weight.float(), bias)
