"""A command's result, for people or for scripts."""

import json
import math
from collections.abc import Iterator
from typing import Any

import click

MOST_ITEMS = 40


def say(level: str, message: object) -> None:
    """One line on standard error."""
    click.echo(f"daskforest: {level}: {_text(' '.join(str(message).split()))}", err=True)


def show(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(_without_nan(report), indent=2, default=str))
    else:
        click.echo("\n".join(_lines(report)))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for key, value in report.items():
        title = key.replace("_", " ")
        if isinstance(value, dict | list) and not value:
            continue
        if isinstance(value, dict):
            rows = {_text(name): _text(item) for name, item in value.items()}
            width = max(map(len, rows))
            yield f"{title}:"
            yield from (f"  {name:{width}}  {item}" for name, item in rows.items())
        elif value is not None:
            yield f"{title}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        rest = [f"and {len(value) - MOST_ITEMS} more"] if len(value) > MOST_ITEMS else []
        return ", ".join([*map(_text, value[:MOST_ITEMS]), *rest])
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)  # data must not drive the terminal
