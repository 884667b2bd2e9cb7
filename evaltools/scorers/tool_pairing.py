"""Pairing expected tool calls with actual ones."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple


class CallKey(NamedTuple):
    """Only calls of the same `name` can match, and those with equal `arguments` probably do."""

    name: str
    arguments: Hashable


def assign_calls(
    expected_keys: Sequence[CallKey], actual_keys: Sequence[CallKey], is_match: Callable[[int, int], bool]
) -> dict[int, int]:
    """Return a maximum matching, as the index of the expected call for each paired actual index.

    Equal calls are paired first, and augmenting paths then reassign them where needed. `is_match(expected_index,
    actual_index)` is evaluated lazily: scipy's matching needs every edge, which is quadratic even for equal calls.
    """
    indices_by_key: dict[CallKey, deque[int]] = defaultdict(deque)
    indices_by_name: dict[str, list[int]] = defaultdict(list)
    for index, key in enumerate(actual_keys):
        indices_by_key[key].append(index)
        indices_by_name[key.name].append(index)
    assignment: dict[int, int] = {}
    unpaired_indices = []
    for expected_index, key in enumerate(expected_keys):
        if (indices := indices_by_key[key]) and is_match(expected_index, indices[0]):
            assignment[indices.popleft()] = expected_index
        else:
            unpaired_indices.append(expected_index)
    for expected_index in unpaired_indices:
        _augment_assignment(assignment, expected_index, indices_by_name[expected_keys[expected_index].name], is_match)
    return assignment


def _augment_assignment(
    assignment: dict[int, int], start_index: int, candidates: list[int], is_match: Callable[[int, int], bool]
) -> None:
    """Search breadth-first for an augmenting path from the expected call `start_index`, and apply it."""
    candidates = sorted(candidates, key=assignment.__contains__)
    predecessors: dict[int, int | None] = {}
    queue: deque[int | None] = deque([None])
    while queue:
        previous = queue.popleft()
        expected_index = start_index if previous is None else assignment[previous]
        for candidate in candidates:
            if candidate in predecessors or not is_match(expected_index, candidate):
                continue
            predecessors[candidate] = previous
            if candidate not in assignment:
                while (previous := predecessors[candidate]) is not None:
                    assignment[candidate], candidate = assignment[previous], previous
                assignment[candidate] = start_index
                return
            queue.append(candidate)
