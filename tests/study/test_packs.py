"""Packs from outside simstudy, installed as pip would install them."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from simstudy import InputError
from simstudy.study import packs

CODE = '''
    from simstudy import Sample

    def coin(rng, n=10, p=0.5):
        """Toss a coin."""
        return Sample({"y": (rng.random(n) < p) * 1.0}, truth={"p": p})

    def share(data, shift=0.0):
        """The share of heads.

        The second paragraph.
        """
        return {"p": data["y"].mean() + shift}
'''
STUDY = """\
    # @package _global_
    defaults:
      - /scenario: coin
      - /estimators: [share]
      - _self_
    description: Is the coin fair?
    grid: {n: 'range(10, 30, 10)'}
    replications: 3
"""


@pytest.fixture
def install(write, here, monkeypatch):
    def install(name, folder="site-packages", estimator="share", study="tosses"):
        write(f"{folder}/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        write(f"{folder}/{name}-1.dist-info/entry_points.txt", f"[simstudy.packs]\n{name} = {name}.conf\n")
        write(f"{folder}/{name}/conf/scenario/coin.yaml", f"_target_: {name}.coin")
        write(f"{folder}/{name}/conf/estimators/{estimator}.yaml", f"{estimator}: {{_target_: {name}.share}}")
        write(f"{folder}/{name}/conf/study/{study}.yaml", STUDY.replace("share", estimator))
        monkeypatch.setenv("PYTHONPATH", str(here / folder), prepend=os.pathsep)
        return write(f"{folder}/{name}/__init__.py", CODE)

    return install


def estimates(folder):
    return pd.read_parquet(f"{folder}/estimates.parquet")["estimate"]


@pytest.mark.parametrize("folder", ["site-packages", "checkout"])
def test_a_packs_study_runs_by_name_and_an_edit_makes_its_rows_stale(install, cli, folder):
    code = install("coins", folder)
    cli("run", "tosses", "output=out", "workers=1")
    before = estimates("out")
    assert len(before) == 6
    code.write_text(code.read_text().replace("+ shift", "+ shift + 10"))
    cli("run", "tosses", "output=out", "workers=1")
    assert list(estimates("out")) == list(before + 10)


def test_study_files_and_fit_use_a_packs_names(install, cli, write):
    install("coins")
    write("mine.yaml", "defaults: [{scenario: coin}, {estimators: [share]}, _self_]\nscenario: {p: 1}")
    cli("run", "mine.yaml", "replications=2", "output=out", "workers=1")
    assert list(estimates("out")) == [1, 1]
    write("tosses.csv", "y\n1\n0\n0\n0\n")
    assert "0.25" in cli("fit", "tosses.csv", "share").stdout


def test_a_name_that_two_packs_offer_is_refused_only_where_it_is_unclear(install, cli, write):
    install("coins")
    install("dice", estimator="wald", study="throws")
    write("mine.yaml", "defaults: [{scenario: coin}, {estimators: [share]}]")
    assert "coins and dice each offer scenario/coin" in cli("run", "mine.yaml", status=2).stderr
    refusal = cli("run", "tosses", "estimators=wald", status=2).stderr
    assert "dice and simstudy.methods each offer estimators/wald" in refusal
    cli("run", "throws", "workers=1", "output=out")
    assert len(estimates("out")) == 6
    assert cli("list", "coin").stdout.count("Toss a coin.") == 2


def test_a_pack_that_is_not_used_is_not_imported(install):
    install("coins")
    install("dice", estimator="pips", study="throws")
    script = (
        "import sys; from simstudy.simulating.requests import resolve; resolve('tosses');"
        "print([name in sys.modules for name in ('coins', 'dice', 'simstudy.methods')])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[True, False, False]"


def test_list_shows_one_entrys_help(install, cli):
    install("coins")
    assert cli("list", "share").stdout == (
        "share (estimator, from coins)\n\nThe share of heads.\n\nThe second paragraph.\n\n"
        "Options in a study (fit uses only the covariates that you name):\n  shift=0\n"
    )
    assert cli("list", "tosses").stdout == "tosses (study, from coins)\n\nIs the coin fair?\n\nGrid:\n  n=10,20\n"
    assert "Did you mean 'share'?" in cli("list", "shares", status=2).stderr
    listed = cli("list").stdout
    assert all(f"  {name}\n" in listed for name in ("tosses", "coin", "share", "er_joint"))
    assert "The second paragraph." not in listed


def test_a_pack_whose_package_is_gone_is_left_out_with_a_warning(install, cli, write):
    install("coins")
    write("site-packages/gone-1.dist-info/METADATA", "Name: gone\nVersion: 1\n")
    write("site-packages/gone-1.dist-info/entry_points.txt", "[simstudy.packs]\ngone = gone.conf\n")
    assert "The pack gone is left out" in cli("list", "share").stderr


def test_an_installation_without_its_own_entry_point_is_refused(monkeypatch):
    monkeypatch.setattr(packs.metadata, "entry_points", lambda group: [])
    with pytest.raises(InputError, match="Install simstudy again"):
        packs.installed_packs.__wrapped__()


def test_an_edit_to_a_packs_data_file_makes_its_rows_stale(install, cli):
    code = install("coins", "site-packages")
    data = code.with_name("shift.txt")
    data.write_text("0")
    code.write_text(code.read_text().replace("+ shift", f"+ float(open({str(data)!r}).read())"))
    cli("run", "tosses", "output=out", "workers=1", "audit=false")
    before = estimates("out")
    data.write_text("10")
    cli("run", "tosses", "output=out", "workers=1", "audit=false")
    assert list(estimates("out")) == list(before + 10)
