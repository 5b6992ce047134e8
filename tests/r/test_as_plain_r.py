"""An R function gives the numbers that it would give in plain R."""

import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from helpers import rscript, run
from scipy import stats

import simstudy
from simstudy import from_r

pytestmark = pytest.mark.r

GENERATE = "generate <- function(n = 6) list(data = data.frame(x = rnorm(n), y = rnorm(n)), truth = c(x = 0))\n"


def fitted(data, function, **options):
    return simstudy.fit(data, function, **options).estimates.set_index("estimand")


def test_a_tidy_frame_gives_its_robust_se_and_the_df_of_its_p_values(write):
    code = """
    tidy <- function(data, level) {
      fit <- lm(y ~ x, data)
      table <- setNames(data.frame(coef(summary(fit))), c("estimate", "std.error", "statistic", "p.value"))
      cbind(term = rownames(table), table)
    }
    limits <- function(data) list(x = confint(lm(y ~ x, data))["x", 1])
    robust <- function(data) data.frame(term = "x", estimate = 1, std.error = 0.1, robust.se = 0.5)
    """
    path = write("s.R", GENERATE + code)
    rows = run(from_r(path, "generate"), [from_r(path, name) for name in ("tidy", "limits", "robust")]).estimates
    tidy, limits, robust = (rows.query(f"estimator == '{e}' and estimand == 'x'") for e in ("tidy", "limits", "robust"))
    assert set(tidy["df"]) == {4}
    assert (tidy["estimate"] - stats.t.ppf(0.975, 4) * tidy["se"]).tolist() == pytest.approx(list(limits["estimate"]))
    assert set(robust["se"]) == {0.5}


@pytest.mark.parametrize(
    ("t", "df", "factor", "expected"),
    [
        ([2.0], 3, 1, 3),
        ([0.0, 1e-4, 2.0, 1e9], 500, 1, 500),
        ([1.0, 2.0], 7.3, 1, 7.3),
        ([1.0, 2.0], np.inf, 1, np.inf),
        ([2.1, 2.5], np.inf, 2, np.inf),  # adjusted
        ([2.1, 2.5], 9, 0.5, np.inf),  # one-sided
    ],
)
def test_a_df_is_recovered_only_from_the_p_values_of_t_tests(t, df, factor, expected):
    table = pd.DataFrame({"term": list("abcd")[: len(t)], "estimate": t, "std.error": 1.0, "statistic": t})
    table["p.value"] = factor * 2 * stats.t.sf(t, df)
    found = fitted({"y": [1.0, 2.0]}, lambda data: table)
    assert (found["upper"] - t).tolist() == pytest.approx([stats.t.ppf(0.975, expected)] * len(t))


def test_fit_gives_r_labels_in_their_own_order_unless_treated_names_one(write):
    code = """f <- function(data) with(data, c(
      text = mean(text == "yes"), first = identical(levels(smoke), c("yes", "no")), logical = sum(y[flag]),
      drug = sum(arm == "drug"), one = sum(arm == 1)
    ))"""
    f = from_r(write("s.R", code), "f")
    labels = ["yes", "no", "no", "no"]
    data = pd.DataFrame({"y": [1.0, 2, 4, 8], "text": labels, "smoke": pd.Categorical(labels, ["yes", "no"])})
    data = data.assign(flag=[False, False, True, True], arm=["drug", "drug", "drug", "placebo"])
    assert fitted(data, f)["estimate"].tolist() == [0.25, 1, 12, 3, 0]
    assert not any("is 1" in note for note in simstudy.fit(data, f).notes)
    assert fitted(data, f, treated="drug")["estimate"].tolist() == [0.25, 1, 12, 0, 3]
    path = write("d.csv", "y,text,smoke,flag,arm\n1,yes,yes,FALSE,drug\n2,no,no,TRUE,drug\n4,no,no,TRUE,none\n")
    assert fitted(path, f)["estimate"].tolist() == [1 / 3, 0, 6, 2, 0]


@pytest.mark.parametrize("top", ["", 'RNGkind("Wichmann-Hill", "Box-Muller")'])
def test_set_seed_gives_plain_rs_numbers_and_the_next_call_its_own_stream(write, top):
    code = """
    seeded <- function(data) { set.seed(1); rnorm(1) + sample(100, 1) }
    in_base <- function(data) { runif(1); base::set.seed(2); runif(1) }
    in_package <- function(data) simulate(lm(dist ~ 1, cars), seed = 3)[1, 1]
    chosen <- function(data) { RNGkind("L'Ecuyer-CMRG"); set.seed(4); runif(1); set.seed(5); runif(1) }
    drawn <- function(data) { set.seed(sample(1e9, 1)); runif(1) }
    free <- function(data) { first <- runif(1); set.seed(1); first }
    """
    path = write("s.R", top + "\n" + GENERATE + code)
    names = ["seeded", "in_base", "in_package", "chosen"]
    script = f"source('s.R'); for (f in c({', '.join(names)})) cat(sprintf('%.17g ', f()))"
    plain = subprocess.run([rscript(), "-e", script], cwd=path.parent, capture_output=True, text=True, check=True)
    estimators = [from_r(path, name) for name in (*names, "drawn", "free")]
    rows = run(from_r(path, "generate"), estimators, replications=4).estimates.groupby("estimator")["estimate"]
    assert [set(rows.get_group(name)) for name in names] == [{float(word)} for word in plain.stdout.split()]
    assert rows.get_group("drawn").is_unique
    assert rows.get_group("free").is_unique


REACHED = """
Ref <- setRefClass("Reference", methods = list(get = function() @))
reference <- function(data) Ref$new()$get()
Parent <- setRefClass("Elder", methods = list(get = function() @))
child <- setRefClass("Child", contains = "Elder")$new()
inherited <- function(data) child$get()
named <- structure(list2env(list(get = function() @)), name = "like an R6 class")
in_named <- function(data) named$get()
k1 <- @; k2 <- @; k3 <- @; .k4 <- @
global <- function(data) .GlobalEnv$k1
called <- function(data) globalenv()$k2
alias <- globalenv()
aliased <- function(data) alias$k3
template <- function(data) .GlobalEnv[[gsub("[{}]", "", "{.k4}")]]
constant <- function(y) 0 * y + @
pasted <- function(data) coef(lm(paste("constant(y)", "~", 1), data))[[1]]
listing <- function(data) length(list.files("inputs", recursive = TRUE))
alone <- function(data) length(data$k1) + 7
"""


def before_and_after_an_edit(write, code, names):
    for value in "12":
        path = write("s.R", GENERATE + code.replace("@", value))
        write(f"inputs/inner/{value}.txt", "")
        time.sleep(0.05)
        results = run(from_r(path, "generate"), [from_r(path, name) for name in names], replications=2, output="out")
        yield {origin.key for origin in results.manifest.origins}, results.summary()["mean_estimate"].tolist()


def test_an_edit_is_seen_however_it_is_reached(write, here):
    names = ["reference", "inherited", "in_named", "global", "called", "aliased", "template", "pasted", "listing"]
    (old, before), (new, after) = before_and_after_an_edit(write, REACHED, [*names, "alone"])
    assert before == pytest.approx([1] * len(names) + [7])
    assert after == pytest.approx([2] * len(names) + [7])
    assert len(new - old) == len(names)


@pytest.mark.parametrize(
    "code",
    [
        'old <- options(k = @)\nf <- function(data) getOption("k")',
        'set_up <- function() Sys.setenv(K = @)\nok <- set_up()\nf <- function(data) as.numeric(Sys.getenv("K"))',
        """mine <- function(n, ...) matrix(c(0, 1 / @))
        options(contrasts = c("mine", "contr.poly"))
        f <- function(data) coef(lm(y ~ g, data.frame(y = 0:1, g = c("a", "b"))))[[2]]""",
    ],
)
def test_an_edit_of_the_sessions_settings_is_seen(write, here, code):
    assert [means[0] for _, means in before_and_after_an_edit(write, code, ["f"])] == pytest.approx([1, 2])


def test_a_cell_holds_a_defaults_value_or_refuses_its_use(write):
    code = """
    generate <- function(n = 4, sd = sqrt(n), b = c(u = 1, v = 2), shape = c("normal", "t")) {
      shape <- match.arg(shape)
      list(data = data.frame(y = rnorm(n, 0, sd)), truth = c(x = 0))
    }
    values <- function(data, cell) as.numeric(identical(cell[-2], list(n = 4, b = c(u = 1, v = 2), shape = "normal")))
    compared <- function(data, cell) as.numeric(cell$sd > 50)
    """
    path = write("s.R", code)
    estimators = {name: from_r(path, name) for name in ("values", "compared")}
    estimators["python"] = lambda data, cell: float(cell["sd"] == 60)
    rows = run(from_r(path, "generate"), estimators, cells=[{"sd": 60}, {}], replications=2).estimates
    given, left = (rows[(rows["sd"].astype(str) == "sqrt(n)") == is_left] for is_left in (False, True))
    assert set(given["estimate"]) == {1}
    left = left.groupby("estimator").first()
    assert left.loc["values", "estimate"] == 1
    assert "its default, sqrt(n), is no constant" in left.loc["compared", "message"]
    assert "KeyError" in left.loc["python", "message"]
