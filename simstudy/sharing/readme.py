"""The page that tells an archive's reader how to install, check and rerun the study."""

import re
import shlex
from collections.abc import Mapping

from simstudy.sharing.requirements import WHEEL
from simstudy.sharing.verifying import TOLERANCE
from simstudy.simulating.provenance import replay_command
from simstudy.store.contents import DATA, SOURCE, Entry
from simstudy.store.manifest import Manifest

_INSTALL = """python3 -m venv .venv
. .venv/bin/activate
python -m pip install -r requirements.txt"""


def readme(manifest: Manifest, entries: list[Entry], variables: Mapping[str, str]) -> str:
    """``variables`` says how to set each one that the study reads. The author's words appear only in code blocks."""
    design = manifest.design
    first = {"replication": 1, "cell": design.cells[0], "estimator": next(iter(design.estimator_keys))}
    parts = [
        "# A simulation study",
        _block("\n\n".join(filter(None, [design.name, design.description]))),
        "Open `report.html` to read the results. `archive.json` lists every file with its SHA-256 digest.",
        "## Install",
        f"The study ran on Python {manifest.versions['python']}. With that version, in this folder:",
        _block(_INSTALL, "sh"),
        "On Windows, the second line is `.venv\\Scripts\\activate`. This installs the author's own copy of simstudy, "
        f"`{WHEEL}`. The package of that name on PyPI is somebody else's.",
        *_r_section(manifest.versions),
    ]
    if withheld := [entry for entry in entries if entry.kind == DATA and not entry.packed]:
        parts += [
            "## Data",
            "These files are not in the archive. Get them from the author, and put each at this path:",
            _block("\n".join(f"{entry.sha256}  {entry.file}" for entry in withheld)),
        ]
    if variables:
        parts += [
            "## Environment variables",
            "The study reads these. Their values are not in the archive.",
            _block("\n".join(f"{name}: {advice}" for name, advice in variables.items())),
        ]
    parts += [
        "## Check and rerun",
        "These commands run the author's code, as a script would. To refit some replications and compare them:",
        _block("simstudy verify .", "sh"),
        f"{TOLERANCE} To see one replication, to write the report again, and to compute every row again:",
        _block(f"{replay_command('.', first)}\nsimstudy report .\nsimstudy run study.yaml output=again", "sh"),
        "Without `output=`, a run starts from the archive's rows, fits only what they lack, and writes to `results/`:",
        _block(f"simstudy run study.yaml replications={2 * design.replications}", "sh"),
    ]
    if sources := [entry for entry in entries if entry.kind == SOURCE]:
        listing = "\n".join(entry.file + (f"  ({entry.note})" if entry.note else "") for entry in sources)
        parts += ["## Source", _block(listing)]
    return "\n\n".join(parts) + "\n"


def _r_section(versions: Mapping[str, str]) -> list[str]:
    if "R" not in versions:
        return []
    parts = [f"It also needs R {versions['R']}, with `Rscript` on the PATH."]
    calls = [
        f'remotes::install_version("{name.removesuffix(" (R)")}", "{version}", repos = "https://cloud.r-project.org")'
        for name, version in versions.items()
        if name.endswith(" (R)")
    ]
    if calls:
        calls.insert(0, 'install.packages("remotes", repos = "https://cloud.r-project.org")')
        parts += [
            "These are its R packages. Ask the author for any that did not come from CRAN.",
            _block("\n".join(f"Rscript -e {shlex.quote(call)}" for call in calls), "sh"),
        ]
    return parts


def _block(text: str, language: str = "") -> str:
    """With a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
