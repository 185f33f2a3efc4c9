"""Periodic signals and pulses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


@case(
    expect={"aliasing": ["frequency"]},
    allow=["multimodal", "non_normal"],
    innocent=["sigma", "amplitude"],
    why="at whole-number times, frequencies f, 1 - f, 1 + f and 2 - f give the same cosine",
)
def tone_beyond_the_nyquist_limit():
    time = np.tile(np.arange(12), 8)
    y = np.random.default_rng(601).normal(1.5 * np.cos(2 * np.pi * 0.19 * time), 0.6)
    with pm.Model() as model:
        frequency = pm.Uniform("frequency", 0, 2)
        amplitude = pm.HalfNormal("amplitude", 3)
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("y", amplitude * pt.cos(2 * np.pi * frequency * time), sigma, observed=y)
    return model


@case(why="a known period makes this a linear model; the level of 1e5 only shifts it")
def daily_cycle_of_air_pressure():
    rng = np.random.default_rng(602)
    angle = 2 * np.pi * rng.uniform(0, 240, 300) / 24
    pascals = rng.normal(101_325 + 90 * np.cos(angle) - 40 * np.sin(angle), 60)
    with pm.Model(coords={"term": ["cos", "sin"]}) as model:
        level = pm.Normal("level", 1e5, 1e4)
        wave = pm.Normal("wave", 0, 500, dims="term")
        sigma = pm.HalfNormal("sigma", 300)
        mean = level + wave[0] * np.cos(angle) + wave[1] * np.sin(angle)
        pm.Normal("pascals", mean, sigma, observed=pascals)
    return model


@case(
    expect={"multimodal": ["arrival"]},
    allow=["non_normal", "misspecified"],
    why="the pulse fits either of two unlike echoes: unequal peaks with masses 0.3 and 0.7",
)
def one_pulse_for_two_echoes():
    time = np.linspace(0, 20, 160)

    def pulse(centre, width=1.0):
        return np.exp(-0.5 * ((time - centre) / width) ** 2)

    y = np.random.default_rng(603).normal(pulse(6) + 0.74 * pulse(13.5, 1.3), 0.5)
    with pm.Model() as model:
        arrival = pm.Normal("arrival", 10, 5)
        pm.Normal("y", pulse(arrival), 0.5, observed=y)
    return model
