"""The seeds that every benchmark runs, and how a table of figures over them is printed."""

import statistics
from collections.abc import Iterable, Sequence

# One plan's error varies by a tenth or more with its seed, so each figure is a mean over these.
SEEDS = (0, 1, 2)


def with_spread(values: Iterable[float], form: str) -> str:
    """The mean ± half the range, both in this format. A spread that rounds to 0 is left out."""
    numbers = [float(value) for value in values]
    mean = format(statistics.fmean(numbers), form)
    spread = format((max(numbers) - min(numbers)) / 2, form)
    return mean if spread == format(0.0, form) else f"{mean} ± {spread}"


def cells(trials: Iterable[Iterable[float]], forms: Sequence[str]) -> list[str]:
    """Each figure with its spread. A trial has one seed's figures, in the formats' order."""
    columns = zip(*trials, strict=True)
    return [with_spread(column, form) for column, form in zip(columns, forms, strict=True)]


def print_row(*texts: object) -> None:
    print("| " + " | ".join(map(str, texts)) + " |", flush=True)


def print_heading(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
