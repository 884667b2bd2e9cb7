"""Ranking models from pairwise votes: ratings, diagnostics, match scheduling and swap decisions."""

from evaltools.ranking.decision import SwapDecision
from evaltools.ranking.diagnostics import RankingDiagnostics
from evaltools.ranking.leaderboard import Ranking, rank
from evaltools.ranking.match_log import read_matches
from evaltools.ranking.scheduling import Schedule, schedule
from evaltools.ranking.simulation import simulate

__all__ = ["Ranking", "RankingDiagnostics", "Schedule", "SwapDecision", "rank", "read_matches", "schedule", "simulate"]
