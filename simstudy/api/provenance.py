"""What the report says of how a run was made."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.api.replaying import replay_command
from simstudy.report.page import Provenance
from simstudy.store.folder import Folder

if TYPE_CHECKING:
    from simstudy.api.results import Results

_INCIDENTS_SHOWN = 50


def provenance(results: "Results", folder: Folder | None) -> Provenance:
    manifest = results.manifest
    design, scenario = manifest.design, manifest.design.recipes[manifest.design.scenario_key]
    targets = [recipe.target for recipe in design.recipes.values()]
    # Functions from a script or a notebook cannot be imported by a command.
    by_command = folder is not None and not any(t.startswith("__main__.") or "<" in t for t in targets)
    estimators = [
        {
            "label": label,
            "target": design.recipes[key].target,
            "options": ", ".join(
                f"{name}={value}" for name, value in design.recipes[key].settings.items() if name.isidentifier()
            ),
            "description": design.summaries.get(key, ""),
            "fits": manifest.fits.get(label, 0),
            "seconds": manifest.seconds.get(label, 0.0),
        }
        for label, key in design.estimator_keys.items()
    ]
    incidents = [vars(incident) | {"cell": design.cells[incident.cell]} for incident in manifest.incidents]
    for incident in incidents:
        incident["command"] = (
            replay_command(folder.shown, incident)
            if folder and by_command
            else "simstudy.replay(results, {replication}, {cell}, estimators={estimator!r})".format(**incident)
        )
    count = f"{design.replications:,} in each of {len(design.cells):,} cell(s)"
    precision = ", ".join(f"{name} {value:g}" for name, value in design.precision.items())
    shared = ", ".join(json.loads(scenario.settings["common_random_numbers"]))
    facts = {
        "Replications": f"Up to {count}, until these Monte Carlo SEs are met: {precision}." if precision else count,
        "Random numbers": f"Seed {design.seed}." + f" Cells that differ only in {shared} share them." * bool(shared),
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
        caveats=results.caveats,
        command=f"simstudy run {shlex.quote(str(Path(folder.shown, 'study.yaml')))} output=again"
        if folder and by_command
        else "",
        study=folder.study.read_text(encoding="utf-8") if folder and folder.study.exists() else "",
    )
