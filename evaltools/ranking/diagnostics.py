"""Diagnostics of a ranking: goodness of fit, stability and voter bias."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.ranking.bradley_terry import compute_logit_differences
from evaltools.ranking.match_log import MatchLog
from evaltools.ranking.ratings import Ratings, convert_logits_to_points, round_report_floats
from evaltools.ranking.votes import MEAN_RATING, POINTS_PER_LOGIT, Votes, compute_win_probability, sum_by_code
from evaltools.stats import Estimate, mean_interval, rate_interval
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.validation import FloatArray

ALPHA = 0.05
FOLD_COUNT = 5
_MAX_LISTED_CYCLES = 100
_MIN_TIE_RATE = 0.9
_MIN_VOTES_PER_PROMPT = 3
Diagnostic = dict[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class RankingDiagnostics(DisplayMixin):
    """The result of `Ranking.checks`.

    Each diagnostic (`held_out`, `stability`, `cycles`, `position`, `length`, `prompts`) is a dict, computed on first
    use. If the votes cannot support one, its only key is ``skipped``, with the reason.

    Attributes
    ----------
    ratings : Ratings
        The fitted ratings and their votes.
    """

    ratings: Ratings

    view: ClassVar[str] = "ranking.render_ranking_diagnostics"

    @cached_property
    def held_out(self) -> Diagnostic:
        """Accuracy on decisive votes and log loss on all votes, by five-fold cross-validation over prompts."""
        votes, log = self.ratings.votes, self.ratings.match_log
        clusters = np.arange(len(votes)) if votes.cluster is None else votes.cluster
        folds = np.random.default_rng(self.ratings.settings.seed).permutation(clusters.max() + 1)[clusters] % FOLD_COUNT
        if self.ratings.settings.counts or not folds.any():
            return {"skipped": "it needs a row for each vote, on two prompts or more"}
        logits = np.full(len(votes), np.nan)
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            logits[is_held_out] = _predict_logits(
                Ratings(log.select_rows(~is_held_out), self.ratings.settings), votes.select_rows(is_held_out)
            )
        is_predicted = ~np.isnan(logits)
        if not (is_predicted & (votes.score != 0.5)).any():
            return {"skipped": "no vote with a winner could be predicted from the other prompts"}
        logits, score, clusters = logits[is_predicted], votes.score[is_predicted], clusters[is_predicted]
        loss = score * np.logaddexp(0, -logits) + (1 - score) * np.logaddexp(0, logits)
        accuracy, is_decisive = (1 + np.sign(logits.round(9)) * (2 * score - 1)) / 2, score != 0.5
        is_clustered = votes.cluster is not None
        return {
            "accuracy": _serialize_estimate(
                rate_interval(accuracy[is_decisive], clusters[is_decisive] if is_clustered else None), is_decisive.sum()
            ),
            "log_loss": _serialize_estimate(mean_interval(loss, clusters if is_clustered else None), len(loss)),
            "chance_log_loss": math.log(2),
            "unpredicted": int((~is_predicted).sum()),
        }

    @cached_property
    def stability(self) -> Diagnostic:
        """Each model's rating in the earlier and later half of the votes, and whether the change is significant."""
        log = self.ratings.match_log
        try:
            times = log.times
            if times is None or times.min() == times.max():
                return {"skipped": "the votes have no times that differ"}
            is_early = times < max(np.sort(times)[len(times) // 2], times[times > times.min()].min())
            halves = [
                Ratings(log.select_rows(rows), self.ratings.settings.bradley_terry_settings)
                for rows in (is_early, ~is_early)
            ]
            largest_groups = [
                {half.votes.models[index] for index in np.flatnonzero(half.fit.groups == 0)} for half in halves
            ]
        except InputError as error:
            return {"skipped": str(error)}
        if len(common_models := sorted(set.intersection(*largest_groups))) < 2:
            return {"skipped": "no two models are ranked together in both halves"}
        (before, before_errors), (after, after_errors) = (_center_strengths(half, common_models) for half in halves)
        has_changed = (before_errors + after_errors).compute_p_value(after - before) < ALPHA / 2 / len(common_models)
        table = {
            "before": convert_logits_to_points(before, MEAN_RATING),
            "after": convert_logits_to_points(after, MEAN_RATING),
            "change": convert_logits_to_points(after - before),
        }
        is_concordant = np.sign((before[:, None] - before).round(9)) == np.sign((after[:, None] - after).round(9))
        return {
            "same_order": float(is_concordant[np.triu_indices(len(common_models), 1)].mean()),
            "models": pl.DataFrame({"model": common_models, **table, "moved": has_changed}).sort(
                -pl.col("change").abs().round(6), "model"
            ),
        }

    @cached_property
    def cycles(self) -> Diagnostic:
        """Triples of models that each beat the next. Noise creates many; a `clear` one has only significant leads."""
        votes = self.ratings.votes
        z_scores = votes.compute_lead_z_scores()
        beats = (z_scores > 0).astype(np.float64)
        has_played = beats + beats.T
        threshold = compute_critical_value(ALPHA / max(2, has_played.sum()))
        significant = (z_scores > threshold).astype(np.float64)
        rows = [
            (
                *(votes.models[index] for index in (first, second, third)),
                min(z_scores[first, second], z_scores[second, third], z),
            )
            for first, second in zip(*np.nonzero(significant * (significant @ significant).T), strict=True)
            for third, z in enumerate(z_scores[:, first])
            if first < min(second, third) and significant[second, third] and z > threshold
        ]
        table = pl.DataFrame(
            rows, dict.fromkeys(("first", "second", "third"), pl.String) | {"z": pl.Float64}, orient="row"
        )
        return {
            "triples": round(((has_played @ has_played) * has_played).sum() / 6),
            "cyclic": round(((beats @ beats) * beats.T).sum() / 3),
            "clear": table.height,
            "cycles": table.sort("z", descending=True, maintain_order=True).head(_MAX_LISTED_CYCLES),
        }

    @cached_property
    def position(self) -> Diagnostic:
        """The rating points gained by being shown first, between models of equal strength."""
        log = self.ratings.match_log.split_by_presentation_order()
        if not log.compute_position_feature().any():
            return {"skipped": "every pair was shown in both orders, with no winner_a_first and winner_b_first"}
        has_both_orders = (
            log.presentation_order is not None and not self.ratings.match_log.compute_position_feature().any()
        )
        return self._estimate_bias(
            "position",
            log,
            assumed=log.presentation_order is None and not log.has_column("shown_first"),
            both_orders=has_both_orders,
        )

    @cached_property
    def length(self) -> Diagnostic:
        """The rating points gained by an output twice as long. Longer outputs may also be better."""
        if not self.ratings.match_log.has_column("length_a"):
            return {"skipped": "the votes have no length_a and length_b"}
        return self._estimate_bias("length", self.ratings.match_log)

    def _estimate_bias(self, control: str, log: MatchLog, **extra_fields: bool) -> Diagnostic:
        settings = replace(
            self.ratings.settings.bradley_terry_settings, control=sorted({*self.ratings.settings.control, control})
        )
        if log.forfeits.all():
            return {"skipped": "every match was a forfeit"}
        try:
            effect = Ratings(log.select_rows(~log.forfeits), settings).effects[control]
        except InputError as error:
            return {"skipped": str(error)}
        points, low, high = effect.values()
        flagged = low is not None and high is not None and (low > 0 or high < 0)
        return {
            **effect,
            "win_rate": float(compute_win_probability((points or 0) / POINTS_PER_LOGIT)),
            "flagged": flagged,
            **extra_fields,
        }

    @cached_property
    def prompts(self) -> Diagnostic:
        """Uninformative prompts: nearly all ties, or votes that agree with the ranking no better than chance."""
        log, votes = self.ratings.match_log, self.ratings.votes
        if not log.has_column("prompt_id"):
            return {"skipped": "the votes have no prompt_id"}
        prompts = log.get_encoded_column("prompt_id")

        def sum_by_prompt(values: FloatArray) -> FloatArray:
            return sum_by_code(prompts.codes + 1, values * votes.count, len(prompts.names) + 1)[1:]

        logits, centered_score = compute_logit_differences(votes, self.ratings.fit.coefficients), votes.score - 0.5
        p, concordance = compute_win_probability(logits), logits * centered_score
        counts, ties = sum_by_prompt(np.ones(len(votes))), sum_by_prompt(centered_score == 0)
        agreements = sum_by_prompt((1 + np.sign(concordance)) * abs(centered_score))
        z_agreement = sum_by_prompt(concordance) / np.sqrt(sum_by_prompt(concordance**2) + 1e-12)
        z_misfit = sum_by_prompt(logits * (p - votes.score)) / np.sqrt(sum_by_prompt(logits**2 * p * (1 - p)) + 1e-12)
        z_corrected = compute_critical_value(ALPHA / len(counts))
        is_tied = (counts >= _MIN_VOTES_PER_PROMPT) & (ties >= _MIN_TIE_RATE * counts)
        is_noisy = (z_agreement < compute_critical_value(ALPHA)) & (z_misfit > z_corrected)
        reasons = np.where(is_tied, "ties", np.where(z_agreement < -z_corrected, "reversed", "chance"))
        table = pl.DataFrame({"prompt_id": prompts.names, "why": reasons, "n": counts.astype(np.int64), "ties": ties})
        table = table.with_columns(
            agreement=(pl.Series(agreements) / (counts - ties)).fill_nan(None), ties=pl.col("ties") / counts
        )
        uninformative = table.filter(is_tied | is_noisy).sort("n", descending=True, maintain_order=True)
        return {"n": int(np.count_nonzero(counts)), "prompts": uninformative}

    @cached_property
    def report(self) -> dict[str, Diagnostic]:
        """All diagnostics as a JSON-serializable dict."""
        names = ("held_out", "stability", "cycles", "position", "length", "prompts")
        return {name: round_report_floats(getattr(self, name)) for name in names}


def _serialize_estimate(estimate: Estimate, n: Any) -> Diagnostic:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high, "n": int(n)}


def _predict_logits(trained: Ratings, held_out: Votes) -> FloatArray:
    """Return the logit of each vote in `held_out`; NaN where the training votes do not connect its models."""
    size = held_out.model_count
    coefficients, groups = np.full(size + held_out.features.shape[1], np.nan), np.full(size, -1)
    trained_indices = np.flatnonzero(np.isin(held_out.models, trained.votes.models))
    try:
        coefficients[trained_indices], groups[trained_indices] = trained.strengths, trained.fit.groups
        coefficients[size:] = trained.fit.coefficients[len(trained_indices) :]
    except InputError:
        return np.full(len(held_out), np.nan)
    return np.where(groups[held_out.a] == groups[held_out.b], compute_logit_differences(held_out, coefficients), np.nan)


def _center_strengths(ratings: Ratings, models: list[str]) -> tuple[FloatArray, Any]:
    """Return the strengths of `models` around their mean, which a new model cannot shift, and their errors."""
    rows = np.flatnonzero(np.isin(ratings.votes.models, models))
    contrasts = np.eye(len(ratings.fit.coefficients))
    contrasts[:, rows] -= 1 / len(rows)
    return (contrasts @ ratings.fit.coefficients)[rows], ratings.uncertainty.compute_standard_errors(contrasts)[rows]
