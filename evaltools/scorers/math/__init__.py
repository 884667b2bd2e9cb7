"""The `math` scorer, and the symbolic comparison that `numeric` shares."""
