"""Judge backends that run a model in this process. They need no API key, and their replies are always valid."""

import asyncio
import math
import threading
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from evaltools.judges import prompts
from evaltools.judges.backends import JudgeBackend
from evaltools.judges.criteria import Criterion
from evaltools.systems.event_loop import run_blocking
from evaltools.systems.local import Local
from evaltools.systems.protocol import ConcurrencyConfig, Session
from evaltools.tables import Row, dump_json

# Guardrail calls arrive on many threads, and tokenizers are not thread-safe.
_INFERENCE_LOCK = threading.Lock()
_MAX_QUEUED_REQUESTS = 256
"""The most requests in one batch. Replies are stored after each batch."""


class LocalBackend(JudgeBackend):
    """A backend that runs all pending requests as one batch."""

    @abstractmethod
    def run_inference(self, requests: Sequence[Any]) -> list[Row]:
        """Return the outputs row for each of `requests`."""

    @property
    def packages(self) -> tuple[str, ...]:
        return ("torch", "transformers")

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        return ConcurrencyConfig(_MAX_QUEUED_REQUESTS, is_batched=True)

    @asynccontextmanager
    async def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AsyncIterator[Session]:
        requests: list[Any] = []
        next_batch: asyncio.Task[list[Row]] | None = None

        def run_with_lock(batch: list[Any]) -> list[Row]:
            with _INFERENCE_LOCK:
                return self.run_inference(batch)

        async def run_batch() -> list[Row]:
            nonlocal requests, next_batch
            # A task starts after the runner's other ready workers, so their requests are already in the list.
            batch, requests, next_batch = requests, [], None
            return await run_blocking(partial(run_with_lock, batch), on_caller_thread=config.timeout is None)

        async def send_request(request: Any, sample: int) -> Row:
            nonlocal next_batch
            index = len(requests)
            requests.append(request)
            next_batch = next_batch or asyncio.create_task(run_batch())
            return (await next_batch)[index]

        yield Session(send_request)


def build_reply_row(rationale: str, label: str, score: float) -> Row:
    """Return an outputs row whose `output` has the format of a generative judge's reply."""
    output = dump_json({"rationale": rationale, "label": label})
    return {"output": output, "status": "ok", "score": float(score)}


@dataclass(frozen=True)
class LabelProbabilityBackend(LocalBackend):
    """An instruction-tuned model whose most probable label is the verdict. `score` is the probability of passing."""

    criterion: Criterion
    system: Local

    def render_prompt(self, item: Row) -> str:
        return prompts.render_judge_prompt(self.criterion, item, label_only=True)

    @property
    def settings(self) -> Row:
        names = ("provider", "model", "revision", "dtype", "system_prompt", "prompt", "chat_template_kwargs")
        settings = self.system.settings
        return {name: settings[name] for name in names if name in settings} | {"method": "label probabilities 1"}

    def build_request(self, case: Row) -> Any:
        return self.system.build_request(case)

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        return self.system.concurrency_config

    def run_inference(self, requests: Sequence[Any]) -> list[Row]:
        from evaltools.models.label_probabilities import compute_label_probabilities

        model = self.system.causal_model
        token_lists = model.encode_prompts([model.render_messages(request.messages) for request in requests])
        context_length = model.context_length or math.inf
        valid_prompts = [tokens for tokens in token_lists if len(tokens) < context_length]
        probabilities = iter(compute_label_probabilities(model, valid_prompts, list(self.criterion.labels)).tolist())
        return [
            self._build_reply(next(probabilities)) | {"input_tokens": len(tokens), "output_tokens": 0}
            if len(tokens) < context_length
            else {"status": "error", "error": f"the prompt has {len(tokens):,} tokens, more than the context length"}
            for tokens in token_lists
        ]

    def _build_reply(self, label_probabilities: list[float]) -> Row:
        labels = list(self.criterion.labels)
        probabilities = dict(zip(labels, label_probabilities, strict=True))
        pass_probability = sum(probabilities[label] for label in labels if self.criterion.is_passing_label(label))
        rationale = "Chances: " + ", ".join(f"{label} {probabilities[label]:.2f}" for label in labels)
        return build_reply_row(rationale, max(labels, key=probabilities.__getitem__), pass_probability)
