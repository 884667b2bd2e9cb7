"""Running a model over batches: grouping by length, padding, pinned precision and recovery from out-of-memory."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.models.loading import PinnedModel, is_out_of_memory, make_out_of_memory_error
from evaltools.progress import track_progress

Encoding = Mapping[str, Sequence[int]]
"""A tokenizer's output for one input, such as `input_ids` and `token_type_ids`, without padding or a mask."""

_CPU_BATCH_TOKENS = 1_024
_ACCELERATOR_BATCH_TOKENS = 32_768
_ACCELERATOR_PADDING_TOKENS = 8_192
"""A forward pass takes about as long to launch as this many tokens take to compute."""
# The attention backend and the TF32 flags are process-wide state.
_CUDA_LOCK = threading.RLock()


def batch_by_length(
    lengths: Sequence[int], device: str, padding: int = 16, max_tokens: int | None = None, max_rows: int | None = None
) -> Iterator[list[int]]:
    """Yield indices grouped by token count, longest first, with at most `padding` padding tokens per batch on a CPU."""
    token_budget = _CPU_BATCH_TOKENS
    if device != "cpu":
        token_budget, padding = _ACCELERATOR_BATCH_TOKENS, _ACCELERATOR_PADDING_TOKENS
    token_budget = min(token_budget, max_tokens or token_budget)
    batch: list[int] = []
    padding_count = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        max_length = lengths[batch[0] if batch else index]
        padding_count += max_length - lengths[index]
        is_full = len(batch) == max_rows or max_length * (len(batch) + 1) > token_budget
        if batch and (is_full or padding_count > padding):
            yield batch
            batch, padding_count = [], 0
        batch.append(index)
    if batch:
        yield batch


def pad_encodings(
    encodings: Sequence[Encoding], pad_token_id: int, device: str, padding_side: str = "right"
) -> dict[str, Any]:
    """Return the tensors of a batch on `device`, with its `attention_mask`. `tokenizer.pad` is ten times slower."""
    import torch

    lengths = np.array([len(encoding["input_ids"]) for encoding in encodings])
    mask = np.arange(lengths.max())[:: 1 if padding_side == "right" else -1] < lengths[:, None]
    arrays = {"attention_mask": mask.astype(np.int64)}
    for name in encodings[0]:
        arrays[name] = np.full(mask.shape, pad_token_id if name == "input_ids" else 0, np.int64)
        arrays[name][mask] = np.fromiter(chain.from_iterable(encoding[name] for encoding in encodings), np.int64)
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def run_batches(
    batches: Iterable[list[int]], process_batch: Callable[[list[int]], None], device: str, title: str
) -> None:
    """Call `process_batch` on each list of indices. A batch that runs out of memory is retried in halves."""
    batches = list(batches)
    with configure_inference(device):
        for pending_rows in track_progress(batches, len(batches), title):
            row_count = len(pending_rows)
            while rows := pending_rows[:row_count]:
                if _try_batch(process_batch, rows):
                    pending_rows = pending_rows[row_count:]
                elif row_count := len(rows) // 2:
                    gc.collect()  # reference cycles may hold the failed attempt's tensors
                else:
                    raise make_out_of_memory_error("a batch of one input", device)


def _try_batch(process_batch: Callable[[list[int]], None], rows: list[int]) -> bool:
    """Return False if `rows` run out of memory. Returning releases the traceback, which references the tensors."""
    try:
        process_batch(rows)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


@contextmanager
def configure_inference(device: str) -> Iterator[None]:
    """Disable gradients, and any autocast or TF32 of the caller, which would change a score but not its signature."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    device_type, backends = torch.device(device).type, torch.backends
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        if torch.amp.is_autocast_available(device_type):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        operators: list[Any] = [backends.mkldnn.matmul]  # type: ignore[attr-defined]
        if device_type == "cuda":
            operators = [backends.cuda.matmul, backends.cudnn.conv]  # type: ignore[attr-defined]
            stack.enter_context(_CUDA_LOCK)
            stack.enter_context(torch.cuda.device(device))
            # cuDNN's attention compiles a plan for each new shape, and nearly every batch has a new shape.
            stack.enter_context(
                sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
            )
        for operator in operators:
            if operator.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
                operator.fp32_precision = "ieee"
        yield


def require_finite(values: NDArray[Any], pinned: PinnedModel) -> None:
    """float16 overflows in some models, and a NaN would be cached, or compared with a threshold as a failure."""
    if not np.isfinite(values).all():
        remedy = "its weights may be damaged" if pinned.dtype == "float32" else 'set dtype="float32"'
        raise InputError(f"{pinned.name} returned NaN or infinity with dtype {pinned.dtype}; {remedy}")
