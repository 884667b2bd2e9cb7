"""The `json_match` scorer, and the JSON comparison that `exact_match` shares."""
