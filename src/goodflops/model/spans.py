"""Sets of time, as lists of spans that hold their start but not their end."""

import math
from collections.abc import Iterable, Iterator

Spans = list[tuple[float, float]]


def joined(spans: Iterable[tuple[float, float]]) -> Spans:
    """
    >>> joined([(3, 4), (0, 2), (2, 3), (6, 6)])
    [(0, 4)]
    """
    found: Spans = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def without(spans: Iterable[tuple[float, float]], holes: Iterable[tuple[float, float]]) -> Spans:
    """
    >>> without([(0, 10)], [(2, 3), (8, 12)])
    [(0, 2), (3, 8)]
    """
    edges = [-math.inf, *(edge for hole in joined(holes) for edge in hole), math.inf]
    rooms = list(zip(edges[::2], edges[1::2], strict=True))
    return joined((max(start, low), min(end, high)) for start, end in spans for low, high in rooms)


def length(spans: Iterable[tuple[float, float]]) -> float:
    return sum(end - start for start, end in joined(spans))


def in_steps(spans: Spans, step: float) -> Iterator[tuple[float, float]]:
    """Cut spans at the multiples of `step`.

    >>> list(in_steps([(5, 25)], 10))
    [(5, 10), (10, 20), (20, 25)]
    """
    for start, end in spans:
        while start < end:
            yield start, (start := min(end, (start // step + 1) * step))
