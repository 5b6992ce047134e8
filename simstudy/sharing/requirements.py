"""How a reader gets the same software: pinned libraries, and this very simstudy as a wheel."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import simstudy
from simstudy.sharing.zipping import write_zip
from simstudy.study.packs import installed_packs

WHEEL = f"wheels/simstudy-{simstudy.__version__}-py3-none-any.whl"
_SUFFIXES = {".py", ".R", ".yaml", ".csv", ".html", ".css", ".js", ".typed"}
_HEADERS = ("Name", "Summary", "Requires-Python", "Requires-Dist", "Provides-Extra")


def requirements(modules: Iterable[str], of_run: Mapping[str, str]) -> str:
    """The text of requirements.txt. ``of_run`` has the version of any module that has changed since the run."""
    providers = metadata.packages_distributions()
    names = ["simstudy", *(name for module in modules for name in providers.get(module, ()))]
    earlier = {canonicalize_name(name): of_run[module] for module in of_run for name in providers.get(module, ())}
    lines = [f"./{WHEEL}"]
    for name, found in sorted(_with_their_needs(names).items()):
        if name == "simstudy":
            continue
        # An index may hold somebody else's package under that name.
        if found.read_text("direct_url.json") and (found.read_text("INSTALLER") or "").strip() != "conda":
            lines.append(f"# {name} {found.version} did not come from an index. What fits use of it is in the archive.")
        else:
            lines.append(f"{name}=={earlier.get(canonicalize_name(name), found.version)}")
    return "\n".join(lines) + "\n"


def write_wheel(path: Path) -> None:
    """From the installed files, which works without a checkout, a build tool or a network."""
    installed = metadata.distribution("simstudy")
    (conf,) = (pack.folder for pack in installed_packs() if pack.name.startswith("simstudy."))
    files = dict(_package_files(Path(simstudy.__file__).parent, "simstudy")) | dict(
        _package_files(conf, "simstudy/conf")
    )
    info = f"simstudy-{simstudy.__version__}.dist-info"
    headers = [("Metadata-Version", "2.1"), ("Version", simstudy.__version__)]
    headers += [(key, value) for key in _HEADERS for value in installed.metadata.get_all(key) or ()]
    texts = {
        "METADATA": "".join(f"{key}: {value}\n" for key, value in headers),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: simstudy\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "licenses/LICENSE": installed.read_text("licenses/LICENSE"),
    }
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items() if text}
    record = io.StringIO()
    rows = [(name, f"sha256={_digest(content)}", len(content)) for name, content in files.items()]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
    path.parent.mkdir(exist_ok=True)
    write_zip(path, files | {f"{info}/RECORD": record.getvalue().encode()})


def _with_their_needs(names: list[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    waiting = [(name, "") for name in names]
    seen = set()
    while waiting:
        name, extra = waiting.pop()
        if (key := (canonicalize_name(name), extra)) in seen:
            continue
        seen.add(key)
        try:
            found[key[0]] = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # The study ran without it.
            continue
        for needed in map(Requirement, found[key[0]].requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(needed.name, extra) for extra in ("", *needed.extras)]
    return found


def _package_files(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    for file in sorted(folder.rglob("*")):
        if file.suffix in _SUFFIXES and "__pycache__" not in file.parts:
            yield f"{name}/{file.relative_to(folder).as_posix()}", file.read_bytes()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
