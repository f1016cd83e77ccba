"""What every model owes, on every form of task that it supports."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import raycal
from raycal.models.kinds import FORMS, MODELS, find_model
from tests.models.logs import cart_log, roll

PAIRS = [(kind, form) for kind in MODELS for form in FORMS]
SUPPORTED = [(kind, form) for kind, form in PAIRS if form in find_model(kind).forms]


@cache
def fitted(kind, form):
    return raycal.fit(cart_log(form), kind, copies=3)


@pytest.fixture(params=SUPPORTED, ids="-".join)
def model(request):
    return fitted(*request.param)


def assert_same_runs(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("kind", "form"), sorted(set(PAIRS) - set(SUPPORTED)))
def test_an_unsupported_pairing_is_refused_by_name(kind, form):
    with pytest.raises(raycal.InputError, match=f"'{kind}' needs .* has {FORMS[form]}"):
        raycal.fit(cart_log(form), kind)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_passes_gymnasiums_checker(model):
    check_env(model.env(1), skip_render_check=True)


def test_states_stay_finite_and_in_range_and_episodes_keep_the_time_limit(model):
    steps = roll(model, [0, 1, 2], [1, 2, 3], 300)
    assert (steps.next_states >= model.task.low).all() and (steps.next_states <= model.task.high).all()
    assert np.isfinite(steps.rewards).all()
    assert not (steps.terminated & steps.truncated).any()
    if model.log.continuing:
        assert not steps.terminated.any()
        np.testing.assert_array_equal(steps.rewards, steps.next_states[..., 0])
    else:
        for ends in (steps.terminated | steps.truncated).T:
            assert np.diff(np.flatnonzero(np.r_[True, ends])).max() <= model.log.time_limit


def test_a_run_depends_on_its_own_copy_and_seed_alone(model):
    together, alone = roll(model, [0, 2, 1], [5, 6, 7], 100), roll(model, [2], [6], 100)
    assert_same_runs([field[:, 1] for field in together], [field[:, 0] for field in alone])
    assert not np.array_equal(alone.next_states, roll(model, [2], [8], 100).next_states)


def test_saves_and_loads_without_pickle(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = raycal.load_model(tmp_path / "model")
    assert (loaded.kind, loaded.settings, loaded.log.columns) == (
        model.kind,
        model.settings,
        model.log.columns,
    )
    assert_same_runs(roll(model, [0, 1], [1, 2], 60), roll(loaded, [0, 1], [1, 2], 60))


def test_runs_on_read_only_views_as_the_object_store_gives_them(model):
    buffers = []
    stream = pickle.dumps(replace(model), protocol=5, buffer_callback=buffers.append)
    shared = pickle.loads(stream, buffers=[buffer.raw().toreadonly() for buffer in buffers])
    assert not shared.log.states.flags.writeable
    assert_same_runs(roll(model, [0, 1], [1, 2], 60), roll(shared, [0, 1], [1, 2], 60))


def test_the_vector_env_steps_as_single_envs_do(model):
    vector, singles = model.vector_env(2), [model.env(0), model.env(1)]
    states, _ = vector.reset(seed=4)
    np.testing.assert_array_equal(states, [env.reset(seed=4 + i)[0] for i, env in enumerate(singles)])
    vector.action_space.seed(0)
    for _ in range(100):
        actions = vector.action_space.sample()
        states, rewards, terminated, truncated, info = vector.step(actions)
        for i, env in enumerate(singles):
            state, *rest, _ = env.step(actions[i])
            assert rest == [rewards[i], terminated[i], truncated[i]]
            if terminated[i] or truncated[i]:
                np.testing.assert_array_equal(state, info["final_obs"][i])
                state, _ = env.reset()
            np.testing.assert_array_equal(state, states[i])
