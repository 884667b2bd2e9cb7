"""The `answer_match` scorer, and its rules for matching short answers."""
