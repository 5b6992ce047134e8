"""What the HTML pages share."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2

from simstudy.contract import InputError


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


def save(page: str, path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm"):  # so that a slip cannot overwrite the data
        raise InputError(f"A report's name must end in .html, unlike {path}.")
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path
