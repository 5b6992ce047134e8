"""What the HTML pages share."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import jinja2

from simstudy.contract import InputError, nearest

_SUFFIXES = {"html": (".html", ".htm"), "latex": (".tex",), "markdown": (".md",)}


def template(name: str) -> jinja2.Template:
    """All that is put into it is escaped."""
    loader = jinja2.PackageLoader("simstudy.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    ).get_template(name)


def embedded(figure: Any) -> dict[str, str]:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return {"png": base64.b64encode(file.getvalue()).decode(), "width": f"{figure.get_figwidth() * 120:.0f}"}


def report_format(form: str | None, output: str | os.PathLike[str] | None) -> tuple[str, str]:
    """The format that is named, or else that of the output's suffix; and its usual suffix."""
    suffix = Path(output).suffix.lower() if output else ""
    form = form or next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), "html")
    if form not in _SUFFIXES:
        raise InputError(f"A report has no format '{form}'. {nearest(form, _SUFFIXES)}")
    return form, _SUFFIXES[form][0]


def save(page: str, path: Path, form: str = "html") -> Path:
    if path.suffix.lower() not in _SUFFIXES[form]:  # so that a slip cannot overwrite the data
        raise InputError(f"A report's name must end in {_SUFFIXES[form][0]}, unlike {path}.")
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path
