"""pandas categories, in the block form."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_rows, run

from simstudy import InputError, Sample, block_estimator
from simstudy.methods.principal import er_joint, pi_weighting, principal, wald


def trial(rng, levels=(1, 2, 10), kind="category"):
    sample = principal(rng, n=300)
    site = pd.Series(np.resize(levels, 300)).astype(kind)
    return Sample(pd.DataFrame(sample.data).assign(site=site), sample.truth)


@pytest.mark.parametrize("levels", [["a", "b"], [1, 2]])
def test_a_block_estimator_sees_the_values_themselves(levels):
    @block_estimator
    def share(data):
        return {"cace": (data["site"] == levels[0]).mean(axis=1)}

    assert share(trial(np.random.default_rng(0), levels).data)["cace"].value == 0.5
    assert set(run(trial, [share], parameters={"levels": levels}).estimates["estimate"]) == {0.5}


@pytest.mark.parametrize("estimator", [er_joint, pi_weighting, wald])
@pytest.mark.parametrize("replications", [1, 6])
def test_numeric_levels_stay_levels(estimator, replications):
    def as_text(data):
        return estimator(
            data.assign(site=data["site"].cat.rename_categories("site {}".format)), covariates=["x", "site"]
        )

    data = trial(np.random.default_rng(0)).data
    found, as_number = (estimator(d, covariates=["x", "site"])["cace"] for d in (data, data.astype({"site": int})))
    assert found == as_text(data)["cace"] != as_number
    ours, wanted = (
        run(trial, {"fit": entry}, replications=replications).estimates
        for entry in ({"_target_": estimator, "covariates": ["x", "site"]}, as_text)
    )
    assert_same_rows(ours, wanted)


def test_a_category_may_be_an_arm_but_is_no_measurement():
    data = trial(np.random.default_rng(0)).data
    assert er_joint(data.astype({"z": "category"}))["cace"] == er_joint(data)["cace"]
    with pytest.raises(InputError, match="'site' is a category"):
        er_joint(data, outcome="site")
