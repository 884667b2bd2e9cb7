"""Sweeps: several systems on one suite, run under one spending cap and compared in one report."""
