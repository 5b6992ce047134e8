"""What the report says of how a run was made."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.report.labels import (
    names_text,
)
from simstudy.store.folder import Folder
from simstudy.store.manifest import Manifest
from simstudy.study.values import label

if TYPE_CHECKING:
    from simstudy.report.description import Provenance

_INCIDENTS_SHOWN = 50


def replay_command(folder: str, incident: Mapping[Any, Any]) -> str:
    """The command that shows a failure again."""
    words = [f"replication={incident['replication']}"]
    words += [f"scenario.{name}={label(value)}" for name, value in incident["cell"].items()]
    return "simstudy replay " + " ".join(map(shlex.quote, [folder, *words, f"estimators={incident['estimator']}"]))


def provenance(manifest: Manifest, folder: Folder | None, caveats: list[str]) -> "Provenance":
    from simstudy.report.description import Provenance

    design = manifest.design
    scenario = manifest.design.recipes[manifest.design.scenario_key]
    targets = [recipe.target for recipe in design.recipes.values()]
    # Functions from a script or a notebook cannot be imported by a command.
    by_command = folder is not None and not any(t.startswith("__main__.") or "<" in t for t in targets)
    estimators = [
        {
            "label": name,
            "target": design.recipes[key].target,
            "options": ", ".join(
                f"{option}={value}"
                for option, value in design.recipes[key].settings.items()
                if option.isidentifier() and option != "estimands"
            ),
            "description": design.summaries.get(key, ""),
            "fits": manifest.fits.get(name, 0),
            "seconds": manifest.seconds.get(name, 0.0),
        }
        for name, key in design.estimator_keys.items()
    ]
    incidents = [vars(incident) | {"cell": design.cells[incident.cell]} for incident in manifest.incidents]
    for incident in incidents:
        incident["command"] = (
            replay_command(folder.shown, incident)
            if folder and by_command
            else "simstudy.replay(results, {replication}, {cell}, estimators={estimator!r})".format(**incident)
        )
    count = f"{design.replications:,} in each of {len(design.cells):,} cell(s)"
    count += ", and as many again for each time that a point recurs" if design.repeats else ""
    precision = ", ".join(f"{name} {value:g}" for name, value in design.precision.items())
    shared = names_text(design.common_random_numbers)
    sharing = f" Cells that differ only in {shared} share their random numbers." if shared else ""
    facts = {
        "Replications": f"Up to {count}" if precision else count,
        **({"Stopping": f"A cell stopped once it met these Monte Carlo SEs: {precision}."} if precision else {}),
        "Random numbers": f"The seed was {design.seed}.{sharing}",
    }
    return Provenance(
        name=design.name,
        description=design.description,
        complete=manifest.complete,
        scenario={"target": scenario.target, "description": design.summaries.get(design.scenario_key, "")},
        estimators=estimators,
        incidents=sorted(incidents, key=lambda incident: incident["status"] == "ok")[:_INCIDENTS_SHOWN],
        facts=facts,
        versions={
            library: " and ".join([*manifest.earlier_versions.get(library, ()), version])
            for library, version in manifest.versions.items()
        },
        caveats=caveats,
        command=f"simstudy run {shlex.quote(str(Path(folder.shown, 'study.yaml')))} output=again"
        if folder and by_command
        else "",
        study=folder.study.read_text(encoding="utf-8") if folder and folder.study.exists() else "",
    )
