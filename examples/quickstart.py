"""Fit a logistic regression, approximate its posterior, and check the result against NUTS.

The data are the 23 space shuttle flights before Challenger: the launch temperature, and whether
a field joint's O-ring showed thermal distress. They are from Dalal, Fowlkes and Hoadley (1989),
"Risk analysis of the space shuttle: pre-Challenger prediction of failure", Journal of the
American Statistical Association 84, 945-957.

So few flights leave the posterior skewed: the normal approximation misses it, and the corrected
one does not.
"""

import arviz as az
import numpy as np
import pymc as pm

import pymc_asymptotics as pma

# fmt: off
FAHRENHEIT = np.array([66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78,
                       67, 53, 67, 75, 70, 81, 76, 79, 75, 76, 58])
DISTRESS = np.array([0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0,
                     0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1])
# fmt: on


def main():
    with pm.Model():
        intercept = pm.Normal("intercept", 0, 5)  # the log-odds of distress at 70 F
        slope = pm.Normal("slope", 0, 1)
        pm.Deterministic("risk_at_55F", pm.math.sigmoid(intercept + slope * (55 - 70)))
        pm.Bernoulli("distress", logit_p=intercept + slope * (FAHRENHEIT - 70), observed=DISTRESS)

        print(pma.find_map(), end="\n\n")

        idata = pma.laplace(random_seed=1, progressbar=False)
        print("Posterior from the corrected Laplace approximation")
        print(az.summary(idata, kind="stats", ci_prob=0.95), end="\n\n")

        print("Running NUTS, which first has to compile the model...", end="\n\n", flush=True)
        print(pma.compare(random_seed=1, progressbar=False))


if __name__ == "__main__":
    main()
