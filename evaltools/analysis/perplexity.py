"""`perplexity`: the likelihood of texts under a language model."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl
from annotated_types import Ge

from evaltools import stats
from evaltools.config import PositiveInt, validate_value
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.models.likelihood import ConditioningPrompt, Likelihood, compute_likelihoods, resolve_window_size
from evaltools.models.loading import Dtype, choose_device, pin_model
from evaltools.tables import Source, parsers
from evaltools.tables.columns import load_table, parse_columns, require_column

MIN_TOKENS_TO_FLAG = 8
"""The metrics of a shorter text are too noisy to flag."""
MIN_TEXTS_TO_FLAG = 10
_MIN_OUTLIER_Z = 2.5
"""In robust standard deviations of the log of bits per byte."""
_MAX_EASY_RATIO, _MIN_GIBBERISH_RATIO = 2 / 3, 2.5
"""Ratios to the median bits per byte. Valid prose on an unusual subject can have a ratio of 2."""


@dataclass(frozen=True, repr=False, eq=False)
class Perplexity(DisplayMixin):
    """The result of `perplexity`. Corpus metrics are weighted by predicted tokens, and None if there are none.

    Attributes
    ----------
    table : polars.DataFrame
        ``id, text, tokens, chars, bytes, nats, cross_entropy, perplexity, bits_per_char, bits_per_byte``.
    signature : str
        The model, revision, window and stride, and the dtype unless it is float32.
    """

    table: pl.DataFrame
    signature: str

    view: ClassVar[str] = "perplexity.render_perplexity"

    @cached_property
    def _totals(self) -> dict[str, Any]:
        counts = self.table.filter(pl.col("tokens") > 0).select("tokens", "chars", "bytes", "nats")
        totals = counts.select(pl.when(~pl.col(name).has_nulls()).then(pl.col(name).sum()) for name in counts.columns)
        return _add_rate_columns(totals).row(0, named=True)

    @property
    def tokens(self) -> int:
        """The number of predicted tokens."""
        return int(self._totals["tokens"])

    @property
    def cross_entropy(self) -> float | None:
        """Nats per predicted token."""
        return self._totals["cross_entropy"]  # type: ignore[no-any-return]

    @property
    def perplexity(self) -> float | None:
        """The exponential of `cross_entropy`."""
        return self._totals["perplexity"]  # type: ignore[no-any-return]

    @property
    def bits_per_char(self) -> float | None:
        """Bits per predicted character."""
        return self._totals["bits_per_char"]  # type: ignore[no-any-return]

    @property
    def bits_per_byte(self) -> float | None:
        """Bits per predicted UTF-8 byte. It is independent of the tokenizer, so use it to compare models."""
        return self._totals["bits_per_byte"]  # type: ignore[no-any-return]

    @cached_property
    def flags(self) -> pl.DataFrame:
        """`table` with a robust z-score `z`, and a `flag` for outliers: `easy`, `repetitive` or `gibberish`.

        An easy text may have been in the training data. A repetitive one is easy, but also compresses well.
        """
        log_bits = pl.when(pl.col("tokens") >= MIN_TOKENS_TO_FLAG).then(pl.col("bits_per_byte").clip(1e-6).log())
        # The lower bound prevents large z-scores among nearly identical texts.
        robust_std = (1.4826 * (log_bits - log_bits.median()).abs().median()).clip(0.1)
        z = pl.when(log_bits.count() >= MIN_TEXTS_TO_FLAG).then((log_bits - log_bits.median()) / robust_std)
        is_repetitive = pl.Series([_is_repetitive(text or "") for text in self.table["text"]], dtype=pl.Boolean)
        easy_flag = pl.when(is_repetitive).then(pl.lit("repetitive")).otherwise(pl.lit("easy"))
        ratio = (log_bits - log_bits.median()).exp()
        low_flag = pl.when((pl.col("z") <= -_MIN_OUTLIER_Z) & (ratio <= _MAX_EASY_RATIO)).then(easy_flag)
        flag = low_flag.when((pl.col("z") >= _MIN_OUTLIER_Z) & (ratio >= _MIN_GIBBERISH_RATIO)).then(
            pl.lit("gibberish")
        )
        return self.table.with_columns(z=z).with_columns(flag=flag)

    def novel(self, n: int = 10) -> pl.DataFrame:
        """Return the unflagged texts with the most bits per byte.

        Parameters
        ----------
        n : int, default 10
            Number of texts.

        Returns
        -------
        polars.DataFrame
            Rows of `flags`, least predictable first.
        """
        unflagged = self.flags.filter(pl.col("flag").is_null() & (pl.col("tokens") >= MIN_TOKENS_TO_FLAG))
        return unflagged.sort("bits_per_byte", "cross_entropy", descending=True, maintain_order=True).head(n)

    def change_from(self, other: Perplexity) -> stats.PairedEstimate:
        """Return the change in bits per byte from another model, with a 95% interval.

        Parameters
        ----------
        other : Perplexity
            The baseline model's result on the same texts.

        Returns
        -------
        PairedEstimate

        Raises
        ------
        InputError
            If the texts differ, or either result has no bits per byte.
        """
        if not self.table["text"].equals(other.table["text"]) or None in (self.bits_per_byte, other.bits_per_byte):
            raise InputError("change_from requires bits per byte on the same texts; compute both results from one list")
        is_predicted = (self.table["tokens"] > 0) & (other.table["tokens"] > 0)
        before, after = (
            result.table.filter(is_predicted).select("nats", "bytes").to_numpy() for result in (other, self)
        )
        return stats.paired_pooled(before, after, lambda sums: sums[0] / max(sums[1], 1) / math.log(2))

    def chart(self) -> Any:
        """Return an Altair chart of each text's bits per byte."""
        return self._resolve_view("perplexity.build_perplexity_chart")(self)


def _is_repetitive(text: str) -> bool:
    """Return whether DEFLATE is at least twice as compact as Huffman coding alone."""
    huffman = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    data = text.encode()
    return 2 * len(zlib.compress(data)) < len(huffman.compress(data) + huffman.flush())


def _add_rate_columns(frame: pl.DataFrame) -> pl.DataFrame:
    def divide_nats_by(name: str) -> pl.Expr:
        return pl.when((pl.col("tokens") > 0) & (pl.col(name) > 0)).then(pl.col("nats") / pl.col(name))

    return frame.with_columns(
        cross_entropy=divide_nats_by("tokens"),
        perplexity=divide_nats_by("tokens").exp(),
        bits_per_char=divide_nats_by("chars") / math.log(2),
        bits_per_byte=divide_nats_by("bytes") / math.log(2),
    )


def perplexity(
    texts: Source | Iterable[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    *,
    prompt: str | Sequence[ConditioningPrompt] | None = None,
    logprobs: Iterable[Iterable[float | None]] | None = None,
    column: str = "text",
    window: int | None = None,
    stride: int | None = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: Dtype = "float32",
) -> Perplexity:
    """Compute perplexity, cross-entropy and bits per byte under a causal model, or from log-probabilities.

    Without a `prompt`, the first token of each text is not predicted.

    Parameters
    ----------
    texts : list of str, path or DataFrame, optional
        The texts, or a table that has them in `column`. Optional with `logprobs`.
    model : str or path, optional
        The name or directory of a causal language model. Pass either this or `logprobs`.
    batch_size : int, optional
        Maximum number of windows per forward pass. By default it follows from their length and the device.
    prompt : str or list, optional
        Context that is not predicted: one string for all texts, or a string or chat for each text.
    logprobs : list of list of float, optional
        For each text, the natural log-probability of each token; None for a token that was not predicted.
    column : str, default "text"
        The column that contains the texts, if `texts` is a table.
    window : int, optional
        Maximum tokens per window; the default depends on the model. Longer texts use a sliding window.
    stride : int, optional
        Tokens by which the window advances, less than `window`; by default half of it.
    revision : str, optional
        The model's revision.
    device : str, optional
        The torch device; by default detected.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the result, and is in the signature.

    Returns
    -------
    Perplexity

    Raises
    ------
    InputError
        If both or neither of `model` and `logprobs` are given, or a value is invalid.

    Examples
    --------
    >>> round(et.perplexity(logprobs=[[-5.0], [-2.0] * 9]).perplexity, 3)
    9.974
    """
    if (model is None) == (logprobs is None) or (model is not None and texts is None):
        raise InputError("perplexity needs texts and a model, or else logprobs; give one of the two")
    frame = None if texts is None else _read_texts(texts, column)
    if frame is None or model is None:
        if prompt is not None:
            raise InputError("prompt requires model; with logprobs, omit the values of the prompt's tokens")
        return _compute_from_logprobs(frame, list(logprobs) if isinstance(logprobs, Iterable) else [logprobs])
    validate_value(dtype, Dtype, "dtype")
    if batch_size is not None:
        validate_value(batch_size, PositiveInt, "batch_size")
    if window is not None:
        validate_value(window, Annotated[int, Ge(2)], "window")
    if stride is not None:
        validate_value(stride, PositiveInt, "stride")
    prompts = [prompt] * frame.height if prompt is None or isinstance(prompt, str) else list(prompt)
    if len(prompts) != frame.height or any(isinstance(item, Mapping) for item in prompts):
        raise InputError(f"prompt must be a string, or a list of {frame.height:,}: a string or a chat for each text")
    pinned = pin_model(model, revision, dtype)
    from evaltools.models.causal_lm import CausalModel  # loads torch, which logprobs do not need

    causal_model = CausalModel(pinned, choose_device(device))
    window = resolve_window_size(causal_model, window)
    if (stride := stride or window // 2) >= window:
        raise InputError(f"stride must be less than window ({window:,}) so that tokens have context, got {stride:,}")
    likelihoods = compute_likelihoods(causal_model, frame["text"].to_list(), prompts, batch_size, window, stride)
    signature = f"{pinned.name}|revision:{pinned.revision}|window:{window}|stride:{stride}"
    return _build_result(frame, likelihoods, signature if dtype == "float32" else f"{signature}|dtype:{dtype}")


def _read_texts(texts: Source | Iterable[str], column: str) -> pl.DataFrame:
    if isinstance(texts, str) and not os.path.isfile(os.path.expanduser(texts)):  # noqa: PTH111, PTH113 (Path fails on long text)
        raise InputError(f'there is no file "{texts[:60]}"; give a table\'s path, or texts in a list')
    source: Any = texts
    if not isinstance(texts, str | os.PathLike) and not hasattr(texts, "columns"):
        source = [item if isinstance(item, Mapping) else {column: item} for item in source]
    table = load_table(source, "texts", extra_columns=[column])
    require_column(table, column, "set column= to the name of the text column")
    names = [name for name in table.columns if name in ("id", column)]
    frame = parse_columns(table, {"id": parsers.parse_identifier, column: parsers.parse_verbatim_text}, names)
    return frame.select("id", text=pl.col(column).fill_null(""))


def _compute_from_logprobs(frame: pl.DataFrame | None, logprobs: list[Any]) -> Perplexity:
    if frame is None:
        frame = pl.select(id=pl.int_range(1, len(logprobs) + 1).cast(pl.String), text=pl.lit(None, pl.String))
    if frame.height != len(logprobs) or not logprobs:
        raise InputError(f"there are {frame.height:,} texts and {len(logprobs):,} lists of logprobs; give one for each")
    likelihoods = []
    for text_number, (text, raw_values) in enumerate(zip(frame["text"], logprobs, strict=True), 1):
        try:
            token_logprobs = list(raw_values)
            values = np.array([value for value in token_logprobs if value is not None], np.float64)
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if values.ndim != 1 or not (np.isfinite(values) & (values <= 1e-6)).all():
            raise InputError(
                f"logprobs of text {text_number} are {str(raw_values)[:60]}; give a list of finite natural logs, "
                "none above 0, and None for a token that was not predicted"
            )
        # The characters of an unpredicted token are unknown, so per-character metrics are undefined.
        likelihoods.append(Likelihood(values, text if len(values) == len(token_logprobs) else None))
    return _build_result(frame, likelihoods, "given log-probabilities")


def _build_result(frame: pl.DataFrame, likelihoods: list[Likelihood], signature: str) -> Perplexity:
    predicted = parsers.build_string_column([item.predicted_text if len(item.logprobs) else "" for item in likelihoods])
    counts = frame.with_columns(
        tokens=pl.Series([len(item.logprobs) for item in likelihoods], dtype=pl.Int64),
        chars=predicted.str.len_chars().cast(pl.Int64),
        bytes=predicted.str.len_bytes().cast(pl.Int64),
        nats=pl.Series([0 - math.fsum(item.logprobs) for item in likelihoods], dtype=pl.Float64),
    )
    return Perplexity(_add_rate_columns(counts), signature)
