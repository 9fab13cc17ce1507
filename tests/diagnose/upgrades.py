"""Toolchains and models for upgraded_driver.py."""

from pathlib import Path

from sdkdiff._check.observation import looked_into, observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text, normal

SDK = str(Path(__file__).with_name("upgraded.toml"))


def sdk(version="1", **options):
    return parse_toolchain(f"{SDK}@{version}").with_options(options)


def chain(first="first", second="second", last="last", between="Tanh", channels=4):
    """Three Convs, with the given names."""
    graph = f"""g (float[1,{channels},8,8] x) => (float[1,{channels},8,8] y) {{
        [{first}] a = Conv (x, u)  [act] b = {between} (a)  [{second}] c = Conv (b, v)
        [neg] d = Neg (c)  [{last}] y = Conv (d, w) }}"""
    weights = {name: normal(channels, channels, 1, 1, seed=ord(name), scale=channels**-0.5) for name in "uvw"}
    return case_of(model_from_text(graph, **weights))


NORMALISED = case_of(
    model_from_text(
        """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
            [first] a = Conv (x, u)
            [square] s = Mul (a, a)  [mean] m = ReduceMean <axes = [1]> (s)  [root] r = Sqrt (m)  [div] n = Div (a, r)
            [second] b = Conv (n, v)  [act] c = Tanh (b)  [last] y = Conv (c, u) }""",
        u=normal(4, 4, 1, 1, seed=1, scale=0.5),
        v=normal(4, 4, 1, 1, seed=2, scale=0.5),
    )
)


def explain(checker, a, b, case, effort=None):
    """With QUICK the failure is not repeated first, as for one that `compare` has confirmed."""
    seen = looked_into(checker, observe(checker, a, b, case, confirm=effort is not QUICK))
    return explain_failure(Oracle(checker, seen), effort)
