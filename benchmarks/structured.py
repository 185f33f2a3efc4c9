"""Time `find_mle` against the specialised package for each structure of latents.

    RSCRIPT=Rscript python -m benchmarks.structured [name ...]

Each timing is a first call in a fresh process, with imports and model building left out, and the
better of two. RSCRIPT names an R with lme4, mgcv and glmmTMB, whose TMB fits the fields.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse, spatial, special

from benchmarks.harness import describe_machine, print_header, print_row, speedup, time_job

PROGRAM = """
suppressMessages({{library(Matrix); library({package})}})
d <- read.csv("rows.csv")
{prepare}
seconds <- system.time(fit <- {call})[["elapsed"]]
cat("\\n", seconds, format(as.numeric(if (is.numeric(fit)) fit else logLik(fit)), digits = 12))
"""
# PyMC's CAR: the precision is tau (D - alpha W), whose determinant TMB differentiates itself.
CAR = """
#include <TMB.hpp>
template<class Type> Type objective_function<Type>::operator()() {
  DATA_VECTOR(y); DATA_SPARSE_MATRIX(D); DATA_SPARSE_MATRIX(W);
  PARAMETER(level); PARAMETER(log_tau); PARAMETER(logit_alpha); PARAMETER_VECTOR(field);
  Eigen::SparseMatrix<Type> Q = exp(log_tau) * (D - invlogit(logit_alpha) * W);
  return density::GMRF(Q)(field) - dpois(y, vector<Type>(exp(level + field)), true).sum();
}
"""


class Race(NamedTuple):
    model: pm.Model
    rows: pd.DataFrame
    package: str
    call: str
    prepare: str = ""


def growth_curves(rng):
    """Correlated intercepts and slopes for 25 children, at 8 ages."""
    child, age = np.repeat(np.arange(25), 8), np.tile(np.arange(8.0), 25)
    y = rng.normal(rng.normal(80, 4, 25)[child] + rng.normal(6, 0.8, 25)[child] * age, 2)
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(0.2))[0]
        own = pm.MvNormal("own", pm.Normal("mean", [80, 5], 10), chol=chol, shape=(25, 2))
        pm.Normal("y", own[child, 0] + own[child, 1] * age, pm.Exponential("s", 0.5), observed=y)
    rows = pd.DataFrame({"y": y, "age": age, "child": child})
    return Race(model, rows, "lme4", "lmer(y ~ age + (age | child), d, REML = FALSE)")


def film_ratings(rng):
    """60,000 ratings by 2,500 viewers of 900 films."""
    viewer, film = rng.integers(2500, size=60_000), rng.integers(900, size=60_000)
    y = rng.normal(3 + rng.normal(0, 0.4, 2500)[viewer] + rng.normal(0, 0.6, 900)[film])
    with pm.Model() as model:
        taste = pm.Normal("taste", 0, pm.HalfNormal("sd_taste"), shape=2500)
        merit = pm.Normal("merit", pm.Normal("mean", 3), pm.HalfNormal("sd_merit"), shape=900)
        pm.Normal("y", taste[viewer] + merit[film], pm.HalfNormal("s"), observed=y)
    rows = pd.DataFrame({"y": y, "viewer": viewer, "film": film})
    return Race(model, rows, "lme4", "lmer(y ~ (1 | viewer) + (1 | film), d, REML = FALSE)")


def smooth_counts(rng):
    """15,000 counts on three smooths, each of 20 penalised cosines."""
    x = rng.random((15_000, 3))
    y = rng.poisson(np.exp(np.sin(5 * x[:, 0]) + x[:, 1] ** 3 + 0.3 * np.cos(9 * x[:, 2])))
    bases = np.cos(np.pi * x.T[:, :, None] * np.arange(1, 21)) / np.arange(1, 21) ** 2
    with pm.Model() as model:
        weights = pm.HalfNormal("sd", shape=(3, 1)) * pm.Normal("z", shape=(3, 20))
        smooth = np.hstack(bases) @ weights.ravel()
        pm.Poisson("y", pm.math.exp(pm.Normal("level") + smooth), observed=y)
    prepare = """
      m <- as.matrix(d); v <- list(y = m[, 1], a = m[, 2:21], b = m[, 22:41], c = m[, 42:61])
      ridges <- list(a = list(diag(20)), b = list(diag(20)), c = list(diag(20)))
    """
    call = '-gam(y ~ a + b + c, poisson, v, paraPen = ridges, method = "ML")$gcv.ubre'
    return Race(model, pd.DataFrame(np.column_stack([y, *bases])), "mgcv", call, prepare)


def county_counts(rng):
    """A proper CAR field on 3,000 counties."""
    places = rng.random((3000, 2))
    starts, neighbours = spatial.Delaunay(places).vertex_neighbor_vertices
    links = sparse.csr_array((np.ones(len(neighbours)), neighbours, starts))
    y = rng.poisson(np.exp(2.5 + np.sin(9 * places).prod(1) / 2 + rng.normal(0, 0.2, 3000)))
    with pm.Model() as model:
        alpha, tau = pm.Uniform("alpha", 0, 1), pm.Gamma("tau", 2, 1)
        field = pm.CAR("field", np.zeros(3000), links.toarray(), alpha, tau)
        pm.Poisson("y", pm.math.exp(pm.Normal("level", 0, 5) + field), observed=y)
    i, j = links.nonzero()
    prepare = """
      invisible(capture.output(compile("car.cpp"))); dyn.load(dynlib("car"))
      W <- sparseMatrix(d$i + 1, d$j + 1, x = 1); D <- as(Diagonal(x = rowSums(W)), "generalMatrix")
      start <- list(level = 0, log_tau = 0, logit_alpha = 0, field = numeric(nrow(W)))
      data <- list(y = d$y[!duplicated(d$i)], D = D, W = W)
    """
    call = """{
      f <- MakeADFun(data, start, random = "field", DLL = "car", silent = TRUE)
      top <- nlminb(f$par, f$fn, f$gr); sdreport(f); -top$objective
    }"""
    return Race(model, pd.DataFrame({"y": y[i], "i": i, "j": j}), "TMB", call, prepare)


def infection_sites(rng):
    """Infected or not at 500 sites, under a latent exponential process."""
    sites = rng.random((500, 2))
    field = np.linalg.cholesky(2 * np.exp(-5 * spatial.distance.cdist(sites, sites)))
    y = rng.binomial(1, special.expit(field @ rng.normal(size=500)))
    with pm.Model() as model:
        kernel = pm.HalfNormal("sd") ** 2 * pm.gp.cov.Matern12(2, pm.Gamma("range", 2, 10))
        field = pm.gp.Latent(cov_func=kernel).prior("field", X=sites)
        pm.Bernoulli("y", logit_p=pm.Normal("level") + field, observed=y)
    return Race(model, pd.DataFrame(np.column_stack([y, sites])), "gpboost", "")


RACES = {
    each.__name__: each
    for each in (growth_curves, film_ratings, smooth_counts, county_counts, infection_sites)
}


def build(name):
    return RACES[name](np.random.default_rng(0))


def find_mle(name):
    import pymc_asymptotics as pma

    model = build(name).model
    return lambda: pma.find_mle(model).logp


def gpboost(name):
    import gpboost

    table = build(name).rows.to_numpy()

    def call():
        fit = gpboost.GPModel(
            gp_coords=table[:, 1:], cov_function="exponential", likelihood="bernoulli_logit"
        )
        fit.fit(table[:, 0], np.ones((len(table), 1)))
        fit.get_coef(std_err=True)
        return -fit.get_current_neg_log_likelihood()

    return call


def peer(name, race):
    """Seconds and the maximised log-likelihood."""
    if race.package == "gpboost":
        timing = time_job("benchmarks.structured:gpboost", name, warm_runs=1)
        return min(timing.cold, timing.warm), timing.answer
    with tempfile.TemporaryDirectory() as folder:
        race.rows.to_csv(Path(folder, "rows.csv"), index=False)
        Path(folder, "car.cpp").write_text(CAR)
        Path(folder, "fit.R").write_text(PROGRAM.format(**race._asdict()))
        command = [os.environ["RSCRIPT"], "fit.R"]
        runs = (subprocess.check_output(command, cwd=folder, text=True) for _ in range(2))
        return min(tuple(map(float, output.split()[-2:])) for output in runs)


def main():
    print(describe_machine("pymc", "pytensor"))
    print_header("Model", "Peer", "Speed-up (ours / theirs)", "Log-likelihoods differ by")
    for name in sys.argv[1:] or RACES:
        race, ours = build(name), time_job("benchmarks.structured:find_mle", name, warm_runs=1)
        seconds, maximum = peer(name, race)
        title, gap = RACES[name].__doc__.rstrip("."), f"{abs(ours.answer - maximum):.1g}"
        print_row(title, race.package, speedup(min(ours.cold, ours.warm), seconds), gap)


if __name__ == "__main__":
    main()
