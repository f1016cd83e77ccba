import json
import subprocess
import sys
from random import Random

import numpy as np
import pytest
import yaml

from tuners.errors import SetupError
from tuners.space import Choice, Range, parse_dimension, parse_space, space_to_data

SPECS = [
    ("1e-3", Choice((0.001,))),
    ("1e-4, 1e-3,32", Choice((0.0001, 0.001, 32))),
    ("[64,64]", Choice(([64, 64],))),
    ("[64,64],[128,128]", Choice(([64, 64], [128, 128]))),
    ("{net_arch: [64, 64]},{net_arch: [8]}", Choice(({"net_arch": [64, 64]}, {"net_arch": [8]}))),
    ("no,off,true,null,010", Choice(("no", "off", True, None, 10))),
    ("1,1,2", Choice((1, 2))),
    ("uniform(-1, 1)", Range("uniform", -1.0, 1.0)),
    ("loguniform(1e-5,1e-1)", Range("loguniform", 1e-5, 0.1)),
    ("randint(1,1e3)", Range("randint", 1, 1000)),
    (["1e-3", 0.1], Choice((0.001, 0.1))),
    (["a,b"], Choice(("a,b",))),
    ((64, 64), Choice(([64, 64],))),
    (np.array([1, 2]), Choice((1, 2))),
    ([np.float64(0.5)], Choice((0.5,))),
    (range(2), Choice((0, 1))),
    (None, Choice((None,))),
]


@pytest.mark.parametrize(("spec", "expected"), SPECS)
def test_specs_are_read_and_written_back(spec, expected):
    space = parse_space({"p": spec})
    assert repr(space["p"]) == repr(expected)  # repr tells 1 from 1.0 and True
    data = space_to_data(space)
    assert parse_space(json.loads(json.dumps(data))) == space
    assert parse_space(yaml.safe_load(yaml.safe_dump(data))) == space


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "no values"),
        ([], "no values"),
        ("normal(0,1)", "no range called 'normal'"),
        ("uniform(1)", "two numbers"),
        ("uniform(a,b)", "two numbers"),
        ("uniform(2,1)", "less than"),
        ("uniform(0,1", "square brackets"),
        ("loguniform(0,1)", "above 0"),
        ("randint(0.5,2)", "whole numbers"),
        ("[64,64", "brackets"),
        ("1,,2", "commas"),
        ("nan", "finite"),
        ("{size:64}", "space after each colon"),
        (object, "must be numbers"),
    ],
)
def test_bad_specs_name_the_hyperparameter_and_the_fix(spec, message):
    with pytest.raises(SetupError, match=f"'lr' cannot be.*{message}"):
        parse_dimension("lr", spec)


def test_randint_includes_both_ends():
    rng = Random(0)
    assert {parse_dimension("n", "randint(1,3)").sample(rng) for _ in range(50)} == {1, 2, 3}


def test_a_log_range_is_even_in_the_exponent():
    dimension, rng = parse_dimension("lr", "loguniform(1e-5,1e-1)"), Random(0)
    assert dimension.grid(5) == [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
    assert np.mean([dimension.sample(rng) < 1e-3 for _ in range(1000)]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "spec", ["uniform(-1,1)", "uniform(0.999999,1)", "loguniform(1,9)", "randint(0,3)", "1,2,4"]
)
def test_perturbations_reach_both_ends_and_never_pass_them(spec):
    dimension, rng = parse_dimension("p", spec), Random(0)
    values = [dimension.sample(rng)]
    for _ in range(1000):
        values.append(dimension.perturb(values[-1], rng))
    assert (min(values), max(values)) == (min(dimension.extremes()), max(dimension.extremes()))


def test_what_a_worker_imports_leaves_out_scipy_stats():
    code = "import sys, tuners.dispatch, tuners.pbt, tuners.search; print('scipy.stats' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_spaces_and_plans_import_nothing_heavy():
    code = "import sys, tuners.plan, tuners.sources; print({'numpy', 'ray', 'optuna'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
