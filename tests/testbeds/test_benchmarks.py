import numpy as np
import pytest

from benchmarks.accuracy import loops
from benchmarks.regret.suite import CLASSIC, GRIDS, LOOPS, UNTUNED, cases
from benchmarks.regret.truth import Truth
from raycal import read_log
from raycal.agents.params import DqnParams, SacParams
from raycal.testbeds.loops.catalogue import PLANTS


def test_holding_the_reading_has_an_error_of_one_and_arx_foretells_a_linear_loop():
    plant = PLANTS["Heater"]
    table = loops.training_table(plant)
    moves = loops.make_cases(plant, table, count=8)
    assert all(case.table["Temp [C]"][loops.WARMUP - 1 :].nunique() == 1 for case in moves)
    assert loops.relative_error(lambda table, warmup: table, moves) == 1
    assert loops.relative_error(loops.fit_arx(plant, table).simulate, moves) < 0.1


@pytest.mark.parametrize(("agent", "defaults"), [("sac", SacParams()), ("dqn", DqnParams())])
def test_the_untuned_default_is_among_the_candidates(agent, defaults):
    assert all(getattr(defaults, name) == value in GRIDS[agent][name] for name, value in UNTUNED.items())


def test_a_third_of_the_loops_and_none_of_the_classic_suite_is_set_aside():
    aside = [case for case in cases() if case.set_aside]
    assert len({case.task for case in aside if case.group == LOOPS}) == len(PLANTS) / 3
    assert CLASSIC not in {case.group for case in aside}
    assert len({case.name for case in cases()}) == len(cases())


def test_the_earlier_release_gets_the_same_task(tmp_path):
    source = next(case.source for case in cases() if case.task == "Distillation")
    file = source.file(tmp_path / "log.parquet")
    ours, theirs = (read_log(file, **options) for options in (source.options(), source.release_options()))
    assert (ours.columns, ours.disturbances) == (theirs.columns, theirs.disturbances)
    assert np.allclose(ours.rewards, theirs.rewards)


def test_regret_counts_from_the_best_to_the_median_unless_they_differ_by_noise():
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 5, 12))
    scores = noise + np.array([[4], [3], [2], [0], [np.nan]])
    assert np.allclose(Truth([{}] * 5, *scores).regrets(), [0, 0.5, 1, 1, 1], atol=0.01)
    assert np.isnan(Truth([{}] * 5, noise[0], -noise[0]).regrets()).all()
