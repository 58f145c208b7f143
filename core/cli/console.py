"""Terminal output: progress, notes and results."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import progress
from rich.console import Console

from ..domain.grades import SCALE, Grade
from ..protocol.messages import FinetuneResult, Message, MessageCallback, Note, Progress, Score, WrittenFiles
from ..store.totals import Totals

# Markup is disabled, because messages contain users' file names.
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def show_progress() -> Iterator[MessageCallback]:
    """Yield a callback that prints notes and draws a progress bar on standard error."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
        speed_estimate_period=300,
    )
    task = bar.add_task("", total=1)
    last_decile = None

    def emit_message(message: Message) -> None:
        nonlocal last_decile
        if isinstance(message, Note):
            error_console.print(message.text)
        elif isinstance(message, Score):
            error_console.print(message.text())
        elif isinstance(message, Progress):
            if message.stage != bar.tasks[0].description:
                bar.reset(task, description=message.stage)
            bar.update(task, completed=message.done)
            # Without a terminal, one line is printed for each 10% instead of the bar.
            decile = message.stage, int(message.done * 10)
            if bar.disable and decile[1] and decile != last_decile:
                error_console.print(f"{message.stage}: {message.done:.0%}")
            last_decile = decile

    with bar:
        yield emit_message


def print_totals(totals: Totals) -> None:
    for grade, count in totals.rows():
        print(f"{grade:<14}{count:>9,}")
    print(totals.format_counts())
    for warning in totals.warnings:
        print(f"Warning: {warning}")


def print_written(written: WrittenFiles) -> None:
    error_console.print(f"Wrote {' and '.join(written.files)}")


def print_zones(rows: Sequence[Mapping[str, Any]], grades: Sequence[Grade]) -> None:
    width = max((len(row["zone"]) for row in rows), default=0)
    print(" " * width + "".join(f"{grade.name:>14}" for grade in grades) + f"{'pct_analysed':>14}")
    for row in rows:
        if row[grades[0].name] is None:
            cells = f"{row['status']:>14}"
        else:
            cells = "".join(f"{row[grade.name]:>14,}" for grade in grades)
            cells += "" if row["pct_analysed"] is None else f"{row['pct_analysed']:>14g}"
        print(f"{row['zone']:<{width}}{cells}")
    print()


def print_finetune_result(result: FinetuneResult) -> None:
    print("Labels: " + ", ".join(f"{grade.name} {count:,}" for grade, count in zip(SCALE, result.labels)))
    for title, matrix in zip(("Before", "After"), result.confusions):
        print(f"\n{title + ', predicted:':<20}" + "".join(f"{grade.name:>11}" for grade in SCALE))
        for grade, row in zip(SCALE, matrix):
            print(f"{'labelled ' + grade.name:<20}" + "".join(f"{count:>11,}" for count in row))
    print(f"\n{result.format_summary()}")
    print_written(WrittenFiles([result.file]))


def print_scores(scores: Mapping[str, Mapping[str, float]]) -> None:
    for task, values in scores.items():
        print(f"{task}: " + ", ".join(f"{name} {round(value, 3):,}" for name, value in values.items()))
