"""What every model owes, on every form of task that it supports."""

import pickle
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import raycal
from raycal.models.blocks import cut_blocks
from raycal.models.kinds import MODELS, find_model
from raycal.tasks.task import FORMS
from tests.models import documented
from tests.models.logs import assemble, cart_log, one_step, roll

# The example in docs/architecture.md is held to the contract beside raycal's own kinds.
KINDS = {"linear": documented.LINEAR} | MODELS
PAIRS = [(kind, form) for kind in KINDS for form in FORMS]
SUPPORTED = [(kind, form) for kind, form in PAIRS if form in resolve_name(KINDS[kind]).forms]
LEARNED = [kind for kind in KINDS if kind != "static" and not resolve_name(KINDS[kind]).plays_log]
DISCRETE = [kind for kind in LEARNED if (kind, "discrete") in SUPPORTED]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(MODELS, "linear", KINDS["linear"])


def brief(kind):
    """Settings that shorten a network's training."""
    fields = find_model(kind).settings_class.model_fields
    return {"epochs": 8} if "epochs" in fields else {"updates": 50} if "updates" in fields else {}


def unbounded(kind):
    """Settings under which no step leaves the data, where the kind has any."""
    return {"reach": None} if "reach" in find_model(kind).settings_class.model_fields else {}


@cache
def fitted(kind, form):
    return raycal.fit(cart_log(form), kind, copies=3, **brief(kind))


@pytest.fixture(params=SUPPORTED, ids="-".join)
def model(request):
    return fitted(*request.param)


def assert_same_runs(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_bears_its_name_in_the_table(kind):
    assert find_model(kind).kind == kind


@pytest.mark.parametrize(("kind", "form"), sorted(set(PAIRS) - set(SUPPORTED)))
def test_an_unsupported_pairing_is_refused_by_name(kind, form):
    with pytest.raises(raycal.InputError, match=f"'{kind}' needs .* has {FORMS[form]}"):
        raycal.fit(cart_log(form), kind)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_passes_gymnasiums_checker(model):
    check_env(model.env(1), skip_render_check=True)


def test_states_stay_finite_and_in_the_observation_space_and_episodes_keep_the_time_limit(model):
    steps = roll(model, [0, 1, 2], [1, 2, 3], 300)
    space = model.env().observation_space
    assert (steps.next_states >= space.low).all() and (steps.next_states <= space.high).all()
    past_the_log = ((steps.next_states < model.task.low) | (steps.next_states > model.task.high)).any(2)
    assert (steps.outside | steps.terminated)[past_the_log].all()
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


def test_a_copied_env_goes_on_as_the_original_does(model):
    env = model.env()
    env.reset(seed=0)
    twin, action = deepcopy(env), env.action_space.sample()
    for _ in range(5):
        np.testing.assert_array_equal(env.step(action)[0], twin.step(action)[0])


@pytest.mark.parametrize(("kind", "form"), [pair for pair in SUPPORTED if pair[0] in LEARNED])
def test_predicts_held_out_steps(kind, form):
    model = fitted(kind, form)
    log, held = model.log, np.flatnonzero(model.blocks == 0)
    step, before, after = one_step(model, held), log.states[log.rows[held]], log.states[log.rows[held] + 1]
    assert step.outside.mean() < 0.03, "held-out steps leave the data: are they changes that it predicts?"
    predicted, true = (step.next_states - before)[:, 0], (after - before)[:, 0]
    assert np.corrcoef(predicted, true)[0, 1] > 0.5
    if form != "prediction" and kind not in ("knn", "laplacian-knn"):  # the push is known, and nothing snaps
        assert np.abs(predicted - true).mean() < 0.1 * np.abs(true).mean()


@pytest.mark.parametrize(
    ("kind", "form"), [(kind, form) for kind, form in SUPPORTED if kind in LEARNED and form != "prediction"]
)
def test_episodes_end_and_pay_as_in_the_log(kind, form):
    model = fitted(kind, form)
    own = np.flatnonzero(model.blocks != 0)
    step, terminal = one_step(model, own), model.log.terminal[own]
    inside = ~step.outside
    assert step.terminated[inside & terminal].mean() > 0.3
    assert step.terminated[inside & ~terminal].mean() < 0.03
    np.testing.assert_allclose(step.rewards[inside], -1, atol=0.05)


@pytest.mark.parametrize("kind", DISCRETE)
def test_the_same_seed_learns_the_same(kind):
    first = fitted(kind, "discrete")
    second = raycal.fit(first.log, kind, copies=3, **brief(kind))
    assert_same_runs(roll(first, [0, 1], [1, 2], 60), roll(second, [0, 1], [1, 2], 60))


@pytest.mark.parametrize("kind", DISCRETE)
def test_a_copy_learns_nothing_from_its_block(kind):
    """Block 0 gets other actions and rewards. Only the other copies may notice."""
    log = cart_log("discrete")
    log = replace(log, rewards=np.cos(log.states[log.rows, 1]) + log.actions)
    held = cut_blocks(log, 3) == 0
    altered = replace(
        log,
        actions=np.where(held, 2 - log.actions, log.actions),
        rewards=np.where(held, np.roll(log.rewards, 7), log.rewards).astype(np.float32),
    )
    log = replace(log, rewards=log.rewards.astype(np.float32))
    first, second = (
        raycal.fit(each, kind, copies=3, **unbounded(kind), **brief(kind)) for each in (log, altered)
    )
    for field in ("next_states", "rewards"):
        own, other = (
            np.abs(np.subtract(*(getattr(roll(m, [copy], [0], 30), field) for m in (first, second)))).max()
            for copy in (0, 1)
        )
        assert own < 1e-4 and other > 1e-2


@pytest.mark.parametrize("kind", [kind for kind in DISCRETE if not resolve_name(KINDS[kind]).extrapolates])
def test_an_action_logged_only_far_away_is_outside_the_data(kind):
    rng = np.random.default_rng(0)
    starts = np.r_[rng.uniform(0, 1, 200), rng.uniform(9, 10, 200)]
    log = assemble([np.array([[x, 5], [x, 5]]) for x in starts], np.repeat([0, 1], 200), np.zeros(400))
    batch = raycal.fit(log, kind, **brief(kind)).batch([0] * 4, range(4))
    batch.reset_to(np.array([0, 0, 399, 399]))
    assert batch.step(np.array([0, 1, 0, 1])).outside.tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("kind", "form"), [pair for pair in SUPPORTED if pair[0] in LEARNED and pair[1] != "prediction"]
)
def test_simulates_a_table_without_reading_its_later_states(kind, form):
    model = fitted(kind, form)
    log, episode = model.log, np.flatnonzero(model.log.episode == model.log.lengths.argmax())[:14]
    table = pd.DataFrame(log.states[log.rows[episode]], columns=log.columns).assign(
        u=log.taken_values[episode]
    )
    hidden = table.copy()
    hidden.loc[6:, list(log.columns)] = np.nan
    simulated, true = model.simulate(hidden, warmup=6), table[list(log.columns)]
    pd.testing.assert_frame_equal(simulated[:6], true[:6])
    assert (simulated - true)[6:].abs().mean().sum() < (true.iloc[5] - true)[6:].abs().mean().sum()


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


@pytest.mark.parametrize(
    ("form", "action"),
    [("discrete", a) for a in (0.7, 3, -1, [0, 1], None, np.nan)]
    + [("continuous", a) for a in ([0, 1], "up")],
)
def test_an_action_outside_the_space_is_refused(form, action):
    model = fitted("static", form)
    for env in (model.env(), model.vector_env(1)):
        with pytest.raises(ValueError, match="is not in"):
            env.step(action)


@pytest.mark.parametrize("action", [2.0, np.array(2), np.array([2])])
def test_a_discrete_action_may_be_any_one_whole_number(action):
    envs = [fitted("local-knn", "discrete").env() for _ in range(2)]
    for env in envs:
        env.reset(seed=0)
    np.testing.assert_array_equal(envs[0].step(action)[0], envs[1].step(2)[0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: raycal.fit(cart_log("discrete"), "auto", hiden=8), "Did you mean 'hidden'"),
        (lambda: raycal.fit(cart_log("discrete"), seed=None), "seed must be a whole number"),
        (lambda: fitted("static", "discrete").vector_env(0), "at least one run"),
        (lambda: raycal.load_model("."), "models/KIND.npz"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, message):
    with pytest.raises(raycal.InputError, match=message):
        mistake()


def test_the_documented_model_takes_under_30_lines():
    assert len(documented.SOURCE.splitlines()) < 30
