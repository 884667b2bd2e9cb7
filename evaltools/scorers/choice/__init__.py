"""The `choice` scorer, and the option selection that `answer_match` shares."""
