"""A study leaves its author's machine: what the archive holds and hides, and what a reader can do with it."""

import hashlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
import zipfile
from pathlib import Path

import matplotlib
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_rows, run

import simstudy
from simstudy import InputError
from simstudy.sharing.places import Places
from simstudy.sharing.privacy import Scrubber

USER, TOKEN, RECORD = "mgarcia", "tok-9f8e7d6c", "4242.4242"
FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1"

FILES = {
    "work/trial/kit/__init__.py": "",
    "work/trial/kit/unused.py": "UNRELATED = 1",
    "work/trial/kit/lazy.py": "def centre(y):\n    return y.mean()\n",
    "work/trial/kit/by_name.py": "FACTOR = 1.0",
    "work/trial/kit/draw.py": """
        import os
        from pathlib import Path
        import numpy as np
        from simstudy import Sample

        def draw(rng, pilot, n=10):
            assert os.environ["TRIAL_TOKEN"]
            mean = np.loadtxt(pilot)[0] + np.loadtxt("data/shift.txt")[0] + np.loadtxt("HOME/vault/fixed.txt")[0]
            spread = np.loadtxt(Path(__file__).parents[2] / "tables" / "spread.txt")[0]
            return Sample({"y": rng.normal(mean, spread, n)}, truth={"mean": mean})
    """,
    "work/trial/kit/fit.py": """
        import getpass, importlib, os
        import numpy as np
        from elsewhere import standard_error
        from simstudy import Estimate, Fit

        def average(data):
            from .lazy import centre
            factor = importlib.import_module("kit.by_" + "name".lower()).FACTOR
            return Estimate(factor * centre(data["y"]), se=standard_error(data["y"]))

        def fragile(data):
            if data["y"][0] > data["y"][1]:
                raise ValueError(f"{getpass.getuser()} {os.environ['TRIAL_TOKEN']} {__file__} {np.__file__}")
            return Fit({"mean": Estimate(np.median(data["y"]))}, extras={"file": __file__, "by": getpass.getuser()})
    """,
    "library/elsewhere.py": "def standard_error(y):\n    return y.std(ddof=1) / len(y) ** 0.5\n",
    "work/trial/estimators/average.yaml": "average: {_target_: kit.fit.average}",
    "work/trial/published.csv": "estimator,estimand,n,bias,digits,replications\naverage,mean,10,0.0,0,20\n",
    "work/trial/notes.txt": "UNRELATED",
    "work/trial/study.yaml": """
        description: "Kept in HOME/work/trial. ``` <script>"
        scenario: {_target_: kit.draw.draw, pilot: HOME/patient records/pilot.txt}
        estimators: {average: average, fragile: {_target_: kit.fit.fragile}}
        grid: {n: [10, 20]}
        replications: 20
        published: published.csv
    """,
    **dict.fromkeys(
        ["patient records/pilot.txt", "vault/fixed.txt", "work/trial/data/shift.txt", "work/tables/spread.txt"],
        f"1.5\n{RECORD}\n",
    ),
}


def command(*words, folder, status=0, python=sys.executable, **variables):
    environment = {**os.environ, "TRIAL_TOKEN": TOKEN, **variables}
    done = subprocess.run(
        [python, "-m", "simstudy", *map(str, words)], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def unpack(file, folder):
    with zipfile.ZipFile(file) as packed:
        packed.extractall(folder)
    return folder


def every_byte(content):
    """Of a zip, with what is compressed in it, in its wheel and in its tables."""
    found = [content]
    with zipfile.ZipFile(io.BytesIO(content)) as packed:
        for name in packed.namelist():
            inner = packed.read(name)
            found.append(every_byte(inner) if name.endswith(".whl") else inner)
            if name.endswith(".parquet"):
                table = pq.ParquetFile(io.BytesIO(inner))
                found.append(repr([table.read().to_pydict(), table.metadata.metadata]).encode())
    return b"\n".join(found)


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def forge_digests(folder):
    """So that only the refits and the summary can show an edit."""
    contents = json.loads((folder / "archive.json").read_text())
    for entry in contents["files"]:
        entry["sha256"] = hashlib.sha256((folder / entry["file"]).read_bytes()).hexdigest()
    (folder / "archive.json").write_text(json.dumps(contents))


def edit_table(file, column, change):
    table = pd.read_parquet(file)
    table[column] = change(table[column])
    table.to_parquet(file, index=False)


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory):
    """A folder with bare.zip and whole.zip, whose author's home has since been deleted."""
    top = tmp_path_factory.mktemp("sharing")
    home = top / USER
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(textwrap.dedent(text).replace("HOME", str(home)))
    search_path = os.pathsep.join(filter(None, [str(home / "library"), os.environ.get("PYTHONPATH")]))
    author = {"HOME": str(home), "USER": USER, "LOGNAME": USER, "PYTHONPATH": search_path}
    author["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    author["TMPDIR"] = str(home)
    trial = home / "work" / "trial"
    command("run", "study.yaml", folder=trial, **author)
    listing = command("archive", "results/trial", f"output={top}/bare.zip", folder=trial, **author)
    command("archive", trial / "results/trial", "output=whole.zip", "--data", folder=top, **author)
    (top / "listing.txt").write_text(listing)
    shutil.copy(trial / "results/trial/estimates.parquet", top)
    shutil.rmtree(home)
    return top


@pytest.fixture
def unpacked(shared_study, here, monkeypatch):
    monkeypatch.setenv("TRIAL_TOKEN", TOKEN)
    return unpack(shared_study / "whole.zip", here / "reader")


@pytest.mark.slow
def test_nothing_of_the_author_is_in_the_zip(shared_study):
    assert USER in pd.read_parquet(shared_study / "estimates.parquet")["message"].str.cat()
    bare, whole = (every_byte((shared_study / name).read_bytes()) for name in ("bare.zip", "whole.zip"))
    checkout = str(Path(simstudy.__file__).parents[1])
    secrets = [USER, TOKEN, str(shared_study), "UNRELATED", "patient records", sys.prefix, checkout, "file:///"]
    assert [secret for secret in secrets if secret.encode() in bare + whole] == []
    assert RECORD.encode() in whole
    assert RECORD.encode() not in bare
    with zipfile.ZipFile(shared_study / "bare.zip") as packed:
        assert {(entry.date_time[0], entry.extra, entry.comment) for entry in packed.infolist()} == {(1980, b"", b"")}
        listing = (shared_study / "listing.txt").read_text()
        assert [name for name in packed.namelist() if name.rstrip("/") not in listing] == []
        page, pins = (packed.read(name).decode() for name in ("README.md", "requirements.txt"))
    assert page.count(hashlib.sha256(FILES["vault/fixed.txt"].encode()).hexdigest()) == 4
    assert "TRIAL_TOKEN" in page
    assert "````\ntrial" in page
    assert "install simstudy" not in page
    assert f"pandas=={pd.__version__}\n" in pins
    assert "://" not in pins
    assert "simstudy==" not in pins


@pytest.mark.slow
def test_a_reader_verifies_replays_reruns_and_reports_in_a_new_environment(shared_study, unpacked, here):
    venv.create(here / "env")
    python = here / "env" / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-index", "-r", "requirements.txt"]
    # A folder that a .pth file names lends its libraries, but not its own .pth files, such as an editable simstudy's.
    borrowed = here / "libraries"
    borrowed.mkdir()
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "simstudy" not in library.name:
            (borrowed / library.name).symlink_to(library)
    (next(here.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(str(borrowed))
    subprocess.run(install, cwd=unpacked, check=True, env={**os.environ, "PYTHONPATH": ""})
    reader = {"python": python, "PYTHONPATH": ""}
    before = (unpacked / "estimates.parquet").read_bytes()

    assert "Verified" in command("verify", ".", folder=unpacked, **reader)
    assert "differs" not in command("replay", "reader", "replication=3", "n=20", folder=here, **reader)
    command("report", ".", folder=unpacked, **reader)
    said = command("run", "study.yaml", "replications=25", folder=unpacked, **reader)
    assert "Reusing" in said
    assert "average again" not in said
    assert "Computing estimator fragile again: replication" in said  # Its extras name the machine.
    stored, longer = (
        simstudy.load(folder).fits.query("estimator == 'average'") for folder in (unpacked, unpacked / "results/trial")
    )
    assert longer.query("replication <= 20")["seconds"].tolist() == stored["seconds"].tolist()
    command("run", "reader", "output=again", folder=here, **reader)
    rows = [pd.read_parquet(folder / "estimates.parquet") for folder in (here / "again", shared_study)]
    assert_same_rows(*(table.drop(columns=["pilot", "message"]) for table in rows))
    assert "only copy" in command("run", ".", "output=.", "seed=2", folder=unpacked, status=2, **reader)
    assert (unpacked / "estimates.parquet").read_bytes() == before


EDITS = {
    "source files": lambda folder: replace_in(next(folder.rglob("lazy.py")), "return", "# new\n    return"),
    "data files": lambda folder: replace_in(next(folder.rglob("pilot.txt")), RECORD, "0"),
    "results files": lambda folder: edit_table(folder / "estimates.parquet", "estimate", lambda x: x * (1 + 1e-12)),
    "estimator average": lambda folder: replace_in(next(folder.rglob("lazy.py")), "y.mean()", "y.mean() + 0.001"),
    "summary": lambda folder: edit_table(folder / "summary.parquet", "bias", lambda x: x / 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", EDITS)
def test_verify_names_what_was_edited(unpacked, check):
    EDITS[check](unpacked)
    if not check.endswith("files"):
        forge_digests(unpacked)
    found = simstudy.verify(unpacked, replications=4)
    assert found.checks.loc[~found.checks["agrees"], "check"].tolist() == [check]


@pytest.mark.slow
def test_data_that_was_not_packed_is_asked_for(shared_study, unpacked, here):
    bare = unpack(shared_study / "bare.zip", here / "bare")
    assert "pilot.txt is missing" in command("verify", bare, folder=here, status=1)
    with pytest.raises(InputError, match="Get it from the study's author"):
        simstudy.run(bare)
    for file in unpacked.rglob("*.txt"):
        shutil.copy(file, bare / file.relative_to(unpacked))
    assert simstudy.verify(bare, replications=2).agrees


@pytest.mark.slow
@pytest.mark.r
def test_r_files_that_source_others_with_ranges_and_vectors(write, here):
    write("author/R/parts.R", "centre <- function(y) mean(y) + read.csv('shift.csv')$x")
    write("author/shift.csv", "x\n0.25\n")
    write(
        "author/main.R",
        """
        source("R/parts.R")
        draw <- function(sd = 1) list(data = data.frame(y = rnorm(9, 0, sd)), truth = list(b = c(u = 0, v = 0)))
        fit <- function(data) list(b = list(estimate = c(u = centre(data$y), v = median(data$y))))
        """,
    )
    study = f"""
        scenario: {{_target_: "main.R::draw"}}
        estimators: {{fit: {{_target_: "{here}/author/main.R::fit"}}}}
        ranges: {{sd: [1, 2]}}
        points: 8
        replications: 3
    """
    write("author/study.yaml", study)
    command("run", "study.yaml", "output=out", folder=here / "author")
    made = simstudy.archive("author/out", "r.zip", data=True)
    assert made.files.query("kind == 'source'")["file"].tolist() == ["project/R/parts.R", "project/main.R"]
    assert str(here).encode() not in every_byte(made.path.read_bytes())
    shutil.rmtree("author")
    assert simstudy.verify(unpack(made, here / "reader")).agrees
    assert "again:" not in command("run", "reader", folder=here)
    (replay,) = (line for line in Path("reader/README.md").read_text().splitlines() if "simstudy replay" in line)
    assert "differs" not in command(*shlex.split(replay)[1:], folder="reader")


@pytest.mark.slow
def test_a_package_under_src_keeps_its_place_and_a_path_from_home_is_refused(write, here, monkeypatch):
    reads = SMALL.replace('"mean.txt"', 'Path(__file__).parents[2] / "mean.txt"') + "    from pathlib import Path\n"
    write("home/lab/src/own/__init__.py", "")
    write("home/lab/src/own/methods.py", reads)
    write("home/lab/mean.txt", "0.5")
    write("home/lab/studies/a.yaml", "scenario: own.methods.draw\nestimators: {average: own.methods.average}")
    search_path = os.pathsep.join([str(here / "home/lab/src"), os.environ.get("PYTHONPATH", "")])
    author = {"folder": here, "PYTHONPATH": search_path, "HOME": str(here / "home")}
    author["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    command("run", "home/lab/studies/a.yaml", "replications=5", **author)
    command("archive", "results/a", "--data", **author)
    replace_in(here / "home/lab/src/own/methods.py", "Path(__file__).parents[2]", 'Path.home() / "lab"')
    command("run", "home/lab/studies/a.yaml", "replications=5", **author)
    assert "still reads" in command("archive", "results/a", "output=b.zip", status=2, **author)
    shutil.rmtree("home")
    assert simstudy.verify(unpack("a.zip", "reader")).agrees


SMALL = """
    import numpy as np
    from simstudy import Sample

    def draw(rng):
        return Sample(rng.normal(np.loadtxt("mean.txt"), 1, 5), truth={"mean": 0.0})

    def average(y):
        return y.mean()
"""


@pytest.fixture
def small(write, here):
    write("small_methods.py", SMALL)
    write("mean.txt", "0.5")
    write("study.yaml", "scenario: small_methods.draw\nestimators: {average: small_methods.average}")
    run("study.yaml", output="out")
    return here


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("small_methods.py", "y.mean()", "y.max()", r"changed since the run: in estimator average, the code changed"),
        ("mean.txt", "0.5", "0.6", "mean.txt is not as it was"),
        ("small_methods.py", "as np", "as np  # from /home/somebody/old.py", "line 2, holds the absolute path"),
    ],
)
def test_archive_refuses(small, file, old, new, message):
    replace_in(small / file, old, new)
    with pytest.raises(InputError, match=message):
        simstudy.archive("out", "study.zip")
    assert not Path("study.zip").exists()


def test_verify_allows_rounding_but_no_edit_in_a_results_folder(small):
    edit_table("out/estimates.parquet", "estimate", lambda x: x * (1 + 1e-12))
    assert simstudy.verify("out").agrees
    edit_table("out/estimates.parquet", "estimate", lambda x: x[::-1].to_numpy())  # which keeps the summary
    assert simstudy.verify("out").checks.query("not agrees")["check"].tolist() == ["estimator average"]
    Path("study.zip").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        simstudy.archive("out", "study.zip")
    assert Path("study.zip").read_text() == "mine"


@pytest.mark.slow
def test_verify_does_not_pass_when_it_compared_nothing(small):
    replace_in(small / "small_methods.py", "y.mean()", "float('nan')")
    run("study.yaml", output="failed", replications=2)
    assert "no number was compared" in simstudy.verify("failed").write()
    assert not simstudy.verify("failed")


def test_functions_that_cannot_be_imported_are_refused(here):
    run(estimators={"first": lambda data: data["y"][0]}, replications=2, output="out")
    for action in (simstudy.archive, simstudy.verify):
        with pytest.raises(InputError, match="Move the study's functions"):
            action("out")


def test_format_1_is_verified_but_not_archived(here):
    shutil.copytree(FORMAT_1, "old")
    with pytest.raises(InputError, match="format version 1"):
        simstudy.archive("old/finished")
    found = simstudy.verify("old/finished", replications=4).checks.set_index("check")["agrees"]
    assert found[["summary", "estimator average"]].all()


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/srv/lab/study/fit.py", line 3', 'File "./fit.py", line 3'),
        ("cannot open /srv/lab/study-2/a.csv", "cannot open <path>/a.csv"),
        ("not in /home/somebody", "not in <path>"),
        ("No such file: '/mnt/ward 7/a.csv'", "No such file: '<path>/a.csv'"),
        (r"C:\Users\somebody\a.csv is locked", "<path>/a.csv is locked"),
        (f"{USER}_scratch refused {TOKEN}", "<user>_scratch refused <$TRIAL_TOKEN>"),
        ("a/b/c is 1/2, see https://example.org/a/b", "a/b/c is 1/2, see https://example.org/a/b"),
    ],
)
def test_messages_are_scrubbed(text, scrubbed, monkeypatch):
    monkeypatch.setenv("LOGNAME", USER)
    monkeypatch.setenv("TRIAL_TOKEN", TOKEN)
    assert Scrubber(Places(Path("/srv/lab/study"), [], []), ["TRIAL_TOKEN"])(text) == scrubbed
