import pytest
from helpers import assert_same_rows, run

from simstudy import InputError
from simstudy.simulating.requests import resolve

OWN = """
    import numpy as np

    def trimmed(data, trim=0.0, note=""):
        low, high = np.quantile(data["y"], [trim, 1 - trim])
        return {"cace": data["y"].clip(low, high).mean(), "extra": 1}
"""
EXAMPLE = """
    defaults:
      - scenario: principal
      - estimators: [er_joint, pi_weighting]
      - _self_
    scenario:
      n: 300
    estimators:
      trimmed: {_target_: my_methods.trimmed, trim: 0.1, note: '\\${kept} 1e3'}
    grid:
      odds_ratio: [0.1, 0.5]
      nace: range(-0.5, 0.6, 0.5)
      estimators.trimmed.trim: [0.1, 0.2]
    common_random_numbers: [nace]
    estimands: [cace]
    replications: 1000
    seed: 1
"""


def test_a_file_mixes_bundled_and_own_code_and_its_resolved_copy_runs_again(write):
    write("my études/my_methods.py", OWN)
    first = run(write("my études/example.yml", EXAMPLE), replications=5, output="one")
    assert list(first.summary()["estimator"].unique()) == [
        "er_joint",
        "pi_weighting",
        "trimmed(trim=0.1)",
        "trimmed(trim=0.2)",
    ]
    assert (len(first.estimates), set(first.estimates["n"])) == (6 * 4 * 5, {300})
    again = resolve("one/study.yaml")
    assert again.design.gives_same_rows(first.manifest.design)
    assert_same_rows(first.estimates, run("one/study.yaml", replications=5).estimates)


def test_selecting_estimators_looks_in_the_file_first(write):
    write("my_methods.py", OWN)
    study = resolve(
        write("s.yaml", EXAMPLE),
        overrides=["estimators=[er_joint_unadjusted,trimmed]", "estimators.trimmed.trim=0.3"],
    )
    assert list(study.program.estimators) == ["er_joint_unadjusted", "trimmed"]


def test_a_file_may_extend_a_bundled_study_and_fix_one_of_its_axes(write):
    design = resolve(write("s.yaml", "defaults: [{study: principal}, _self_]\nscenario: {odds_ratio: 0.3}\n")).design
    assert (len(design.cells), design.fixed["odds_ratio"], design.name) == (18, 0.3, "s")


def test_modules_of_one_name_in_two_folders_are_kept_apart(write):
    for folder in "12":
        write(f"{folder}/m.py", f"def f(data):\n    return {{'cace': {folder}}}\n")
        path = write(f"{folder}/s.yaml", "scenario: principal\nestimators: {f: m.f}\n")
        assert set(run(path, replications=2).estimates["estimate"]) == {int(folder)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenario: principal\nestimators: [er_joint]\nreplicates: 5", "Did you mean 'replications'"),
        ("scenario: principal\nestimators: {a: my_methods.trimed}", "Did you mean 'trimmed'"),
        ("scenario: principal\nestimators: {a: my_method.trimmed}", "Did you mean 'my_methods'"),
        ("scenario: principal\nestimators: {a: {trim: 1}}", "needs a _target_"),
        (
            "scenario: principal\nestimators:\n  a: my_methods.trimmed\n  a: my_methods.trimmed",
            "duplicate key a",
        ),
        ("scenario: principal\nestimators: [er_joint]\ngrid: {n: 5}", "must be a list"),
        ("defaults: [{scenario: principle}]", "Did you mean 'principal'"),
        ("scenario: [\n", "line 2"),
        ("- a\n", "must hold keys"),
        ("estimators: [er_joint]", "no scenario"),
    ],
)
def test_a_mistake_in_a_file_names_its_cause(write, text, message):
    write("my_methods.py", OWN)
    with pytest.raises(InputError, match=message):
        resolve(write("s.yaml", text))
