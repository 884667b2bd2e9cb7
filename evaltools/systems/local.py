"""Batched generation with a local transformers model."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from evaltools.config import NonNegativeFloat, PositiveInt
from evaltools.errors import InputError, RunAborted
from evaltools.models import require_models_extra
from evaltools.systems.chat import ChatRequest, ChatSystem
from evaltools.systems.event_loop import run_blocking
from evaltools.systems.protocol import ConcurrencyConfig, Session
from evaltools.tables import Row, hash_json

if TYPE_CHECKING:
    from evaltools.models.causal_lm import CausalModel

_RESERVED_TEMPLATE_NAMES = {"messages", "tools", "add_generation_prompt", "tokenize", "return_dict"}
_CUDA_BATCH_SIZE, _DEFAULT_BATCH_SIZE = 256, 32


class _QueuedPrompt(NamedTuple):
    text: str
    tools: Sequence[Row] | None
    sample: int
    future: asyncio.Future[Row]


@dataclass(frozen=True, kw_only=True)
class Local(ChatSystem):
    """A transformers model that runs in this process. It needs the ``models`` extra.

    The model's own generation config is ignored, so the manifest records every sampling setting.

    Parameters
    ----------
    model : str
        A model name on the Hugging Face hub, or a directory.
    prompt : str, optional
        Template of the user message over the case's columns and the retriever's `documents`, in Jinja or with
        ``{column}`` placeholders. By default the case's `input`. In a conversation it wraps the last message.
    system_prompt : str, optional
        Template of the system message.
    top_p : float, optional
        Nucleus sampling threshold, in (0, 1].
    tools : list of dict, optional
        Tool definitions with `name` and `parameters`. A case's `tools` column overrides them.
    retriever : Retriever, optional
        Supplies `documents` for the last user message. Their ids are stored in the `retrieved` column.
    structured : False or "auto", default False
        Constrained decoding is not supported, so neither value sends a schema.
    max_tokens : int, default 512
        Maximum number of output tokens.
    temperature : float, optional
        Sampling temperature. By default decoding is greedy.
    seed : int, default 0
        Combined with the sample index and the prompt to seed each request.
    revision : str, optional
        The model's commit, branch or tag. The manifest records the resolved commit.
    device : str, optional
        A torch device such as "cpu" or "cuda". By default, an accelerator if there is one.
    dtype : {"float32", "bfloat16", "float16", "auto"}, optional
        By default float32 on a CPU, and the checkpoint's dtype elsewhere.
    batch_size : int, optional
        Maximum number of prompts decoded together: by default 256 on CUDA, and 32 elsewhere. A batch that runs out of
        memory is halved.
    chat_template_kwargs : dict, optional
        Variables of the model's chat template, such as ``{"enable_thinking": False}``.
    """

    provider: ClassVar[str] = "local"

    max_tokens: PositiveInt = 512
    temperature: NonNegativeFloat | None = None
    seed: int = 0
    revision: str | None = None
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16", "auto"] | None = None
    batch_size: PositiveInt | None = None
    chat_template_kwargs: dict[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if name := min(_RESERVED_TEMPLATE_NAMES & set(self.chat_template_kwargs or ()), default=None):
            raise InputError(f"chat_template_kwargs cannot set {name}, which is derived from the system's parameters")
        if self.structured and self.structured != "auto":
            raise InputError(
                "Local does not support structured output; request JSON in the prompt, "
                "or serve the model with vLLM or llama.cpp and use OpenAI(base_url=...)"
            )

    @cached_property
    def causal_model(self) -> CausalModel:
        require_models_extra("Local")
        from evaltools.models.causal_lm import CausalModel
        from evaltools.models.loading import choose_device, pin_model

        device = choose_device(self.device)
        dtype = self.dtype or ("float32" if device == "cpu" else "auto")
        return CausalModel(pin_model(self.model, self.revision, dtype), device, self.chat_template_kwargs or {})

    @property
    def _resolved_batch_size(self) -> int:
        return self.batch_size or (_CUDA_BATCH_SIZE if "cuda" in self.causal_model.device else _DEFAULT_BATCH_SIZE)

    @property
    def settings(self) -> Row:
        return super().settings | {
            "temperature": self.temperature or 0,
            "structured": False,
            "seed": self.seed,
            "revision": self.causal_model.pinned_model.revision,
            "dtype": self.causal_model.pinned_model.dtype,
            # Absent unless set, because a judge's version hashes the settings.
            **({"chat_template_kwargs": self.chat_template_kwargs} if self.chat_template_kwargs else {}),
        }

    @property
    def environment(self) -> Row:
        return {"device": self.causal_model.device, "batch_size": self._resolved_batch_size}

    @property
    def packages(self) -> tuple[str, ...]:
        return ("torch", "transformers", *super().packages)

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        return ConcurrencyConfig(self._resolved_batch_size, is_batched=self._resolved_batch_size > 1)

    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        super().validate_cases(cases, samples)
        if tools := self._parsed_tools or next((case["tools"] for case in cases if case.get("tools")), None):
            self.causal_model.render_messages([{"role": "user", "content": "?"}], tools)

    def require_ready(self) -> None:
        _ = self.causal_model.tokenizer, self.causal_model.network

    @asynccontextmanager
    async def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AsyncIterator[Session]:
        queue: asyncio.Queue[_QueuedPrompt] = asyncio.Queue()

        async def generate_row(request: ChatRequest, sample: int) -> Row:
            try:
                text = self.causal_model.render_messages(request.messages, request.tools)
            except InputError as error:
                return {"status": "error", "error": str(error)}
            future: asyncio.Future[Row] = asyncio.get_running_loop().create_future()
            queue.put_nowait(_QueuedPrompt(text, request.tools, sample, future))
            return await future

        async def send_request(request: ChatRequest, sample: int) -> Row:
            return await generate_row(request, sample) | request.output_columns

        worker = asyncio.create_task(self._process_batches(queue, on_caller_thread=config.timeout is None))
        try:
            yield Session(send_request)
        finally:
            worker.cancel()

    async def _process_batches(self, queue: asyncio.Queue[_QueuedPrompt], on_caller_thread: bool) -> None:
        while True:
            batch = [await queue.get()]
            await asyncio.sleep(0.005)  # lets the runner's other workers enqueue their prompts
            while len(batch) < self._resolved_batch_size and not queue.empty():
                batch.append(queue.get_nowait())
            futures = [prompt.future for prompt in batch]
            generate = partial(self._generate_rows, batch, partial(_has_pending, futures))
            try:
                rows = await run_blocking(generate, on_caller_thread)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(RunAborted(f"{self.model} failed: {error}"))
            else:
                for future, row in zip(futures, rows, strict=True):
                    if not future.done():
                        future.set_result(row)

    def _generate_rows(self, batch: list[_QueuedPrompt], should_continue: Callable[[], bool]) -> list[Row]:
        from evaltools.models.decoding import SamplingConfig, TokenizedPrompt

        model, context_length = self.causal_model, self.causal_model.context_length
        prompts, errors = [], []
        for queued, tokens in zip(batch, model.encode_prompts([queued.text for queued in batch]), strict=True):
            max_new_tokens = min(self.max_tokens, context_length - len(tokens)) if context_length else self.max_tokens
            if not tokens:
                errors.append("the prompt is empty")
            elif max_new_tokens < 1:
                errors.append(f"the prompt has {len(tokens):,} tokens, and the context length is {context_length:,}")
            else:
                errors.append("")
                seed = int(hash_json([self.seed, queued.sample, tokens]), 16)
                prompts.append(TokenizedPrompt(tokens, max_new_tokens, seed, queued.tools))
        sampling = SamplingConfig(self.temperature or 0, self.top_p)
        rows = iter(model.generate_completions(prompts, sampling, should_continue))
        return [
            {"status": "error", "error": error} if error else next(rows) | {"model": self.model} for error in errors
        ]


def _has_pending(futures: Sequence[asyncio.Future[Row]]) -> bool:
    return not all(future.done() for future in futures)
