"""Draw the README's picture: the quick start's approximations over NUTS."""

from pathlib import Path

import pymc as pm
from quickstart import DISTRESS, FAHRENHEIT

import pymc_asymptotics as pma


def main():
    with pm.Model():
        intercept = pm.Normal("intercept", 0, 5)
        slope = pm.Normal("slope", 0, 1)
        pm.Deterministic("risk_at_55F", pm.math.sigmoid(intercept + slope * (55 - 70)))
        pm.Bernoulli("distress", logit_p=intercept + slope * (FAHRENHEIT - 70), observed=DISTRESS)
        comparison = pma.compare(draws=5000, random_seed=1, progressbar=False)

    comparison.plot().savefig(Path(__file__).parents[1] / "docs" / "comparison.png", dpi=80)


if __name__ == "__main__":
    main()
