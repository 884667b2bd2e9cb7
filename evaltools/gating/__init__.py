"""The release gate: its policy, rules and decision, and baseline promotion."""
