"""The `behavior` scorer, and its classifier of answers, refusals and clarifying questions."""
