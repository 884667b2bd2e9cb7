"""Resolving a model, pinning its revision, and loading it on the best device."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from evaltools.errors import InputError
from evaltools.models import require_models_extra
from evaltools.progress import show_progress

Dtype = Literal["float32", "float16", "bfloat16"]

_OUT_OF_MEMORY_PATTERN = re.compile(r"out of memory|can't allocate memory|ALLOC_FAILED")
"""Only CUDA's allocator has an exception type for it; the CPU, MPS and cuBLAS raise a plain RuntimeError."""
_HUB_TIMEOUT_SECONDS = 2
_MODEL_FILE_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt")


@dataclass(frozen=True)
class PinnedModel:
    """An immutable model reference: a hub name and commit, or a directory and its content hash, at one dtype."""

    name: str
    revision: str
    is_local: bool = False
    dtype: str = "float32"

    @property
    def cache_key(self) -> str:
        """Identifies the model's outputs. The device is omitted, since it changes only their rounding."""
        return self.revision if self.dtype == "float32" else f"{self.revision}:{self.dtype}"

    @property
    def pretrained_kwargs(self) -> dict[str, Any]:
        """The arguments that make `from_pretrained` load exactly this model."""
        return {"pretrained_model_name_or_path": self.name} | self.hub_kwargs

    @property
    def hub_kwargs(self) -> dict[str, Any]:
        """The revision to load, and whether to load it without the hub."""
        if self.is_local:
            return {}
        return {"revision": self.revision, "local_files_only": _should_load_offline(self.name, self.revision)}


@cache
def _should_load_offline(name: str, revision: str) -> bool:
    """Return whether the weights are downloaded and the hub is unreachable, which its client takes minutes to accept.

    While the hub is reachable it is used, because an interrupted download may lack a file such as the chat template,
    and loaders treat an absent file as one that the model does not have.
    """
    from huggingface_hub import constants, get_session, try_to_load_from_cache

    config_path = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config_path, str):
        return False
    if not any(path.suffix in (".safetensors", ".bin") for path in Path(config_path).parent.iterdir()):
        return False
    try:
        return bool(get_session().head(constants.ENDPOINT, timeout=_HUB_TIMEOUT_SECONDS).status_code >= 500)
    except Exception:  # the type depends on the hub client's HTTP library
        return True


def pin_model(model: str | os.PathLike[str], revision: str | None = None, dtype: str = "float32") -> PinnedModel:
    """Resolve a hub name or a directory without loading weights. A downloaded model needs no network."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"the model is a {type(model).__name__}; give its name on the Hugging Face hub, or its directory"
        )
    model = os.fspath(model)
    require_models_extra(model)
    directory = Path(model).expanduser()
    if not directory.is_dir():
        return PinnedModel(model, _resolve_commit(model, revision), dtype=dtype)
    files = sorted(path for path in directory.rglob("*") if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file())
    hashes = "".join(_hash_file(path, path.stat().st_mtime_ns) for path in files)
    return PinnedModel(
        os.fspath(directory), hashlib.sha256(hashes.encode()).hexdigest()[:40], is_local=True, dtype=dtype
    )


def _resolve_commit(model: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with translate_load_errors(model):
        cached = try_to_load_from_cache(model, "config.json", revision=revision)
        path = cached if isinstance(cached, str) else hf_hub_download(model, "config.json", revision=revision)
    return Path(path).parent.name


@cache
def _hash_file(path: Path, mtime_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def choose_device(device: str | None = None) -> str:
    """Return `device` if set, else the machine's accelerator, else the CPU."""
    import torch

    if device is None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        return str(accelerator.type) if accelerator else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f'device "{device}" cannot be used ({cause}); leave device unset') from None
    return device


def load_config(pinned: PinnedModel) -> Any:
    from transformers import AutoConfig

    with translate_load_errors(pinned.name):
        return AutoConfig.from_pretrained(**pinned.pretrained_kwargs, trust_remote_code=False)


@lru_cache(maxsize=8)
@show_progress("Loading the tokenizer")
def load_tokenizer(pinned: PinnedModel) -> Any:
    from transformers import AutoTokenizer

    with translate_load_errors(pinned.name):
        return AutoTokenizer.from_pretrained(**pinned.pretrained_kwargs, trust_remote_code=False)


@lru_cache(maxsize=2)
@show_progress("Loading the model")
def load_model(pinned: PinnedModel, head: str, device: str, **config_overrides: Any) -> Any:
    """Load the model with a transformers class such as `AutoModelForCausalLM`. Code in its files is never run."""
    import transformers

    with translate_load_errors(pinned.name):
        model, loading_info = getattr(transformers, head).from_pretrained(
            **pinned.pretrained_kwargs,
            **config_overrides,
            dtype=pinned.dtype,
            trust_remote_code=False,
            output_loading_info=True,
        )
    # transformers fills a missing head with random weights, which would give plausible but meaningless scores.
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        raise InputError(f"{pinned.name} has no weights for {missing[0]}; choose a model trained as {head}")
    return move_to_device(model, pinned, device)


def move_to_device(network: Any, pinned: PinnedModel, device: str) -> Any:
    try:
        return network.to(device).eval()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    # A notebook keeps the traceback alive, which would otherwise keep the copied weights on the device.
    network.to("meta")
    raise make_out_of_memory_error(f"{pinned.name} with dtype {pinned.dtype}", device)


def is_out_of_memory(error: BaseException) -> bool:
    return bool(_OUT_OF_MEMORY_PATTERN.search(str(error)))


def make_out_of_memory_error(subject: str, device: str) -> InputError:
    remedy = "" if device == "cpu" else ', or use the CPU with device="cpu" or CUDA_VISIBLE_DEVICES=""'
    return InputError(
        f"{subject} does not fit in the free memory of device {device}; "
        f'end other processes that use it, choose a smaller model or dtype="bfloat16"{remedy}'
    )


@contextmanager
def translate_load_errors(model: str) -> Iterator[None]:
    """Load without transformers' progress bars, and turn a failure into one message."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    had_progress_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    except (SafetensorError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f'cannot load the model "{model}" ({cause}); fetch its files again') from None
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f'cannot load the model "{model}" ({cause}); give its name on the Hugging Face hub, or its directory'
        ) from None
    finally:
        if had_progress_bars:
            logging.enable_progress_bar()
