"""True environments for experiments. Importing this package registers them with Gymnasium."""

import gymnasium

# id: (its `EnvDynamics`, the time limit). The kernels are imported when an environment is made.
TESTBEDS: dict[str, tuple[str, int | None]] = {
    "raycal/FixedHorizonAcrobot-v0": ("raycal.testbeds.classic:FIXED_HORIZON_ACROBOT", 500),
    "raycal/FourRooms-v0": ("raycal.testbeds.gridworld:FOUR_ROOMS", 200),
    "raycal/PuddleWorld-v0": ("raycal.testbeds.puddle:PUDDLE_WORLD", 500),
    "raycal/NoisyCartPole-v0": ("raycal.testbeds.classic:NOISY_CARTPOLE", 200),
    "raycal/NoisyMountainCar-v0": ("raycal.testbeds.classic:NOISY_MOUNTAIN_CAR", 200),
    "raycal/NoisyMountainCarContinuous-v0": ("raycal.testbeds.classic:NOISY_CONTINUOUS_CAR", 200),
    "raycal/NoisyPendulum-v0": ("raycal.testbeds.classic:NOISY_PENDULUM", 200),
    "raycal/WaterPlant-v0": ("raycal.testbeds.plant:WATER_PLANT", None),
    "raycal/WaterDosing-v0": ("raycal.testbeds.plant:WATER_DOSING", None),
}

# The plants of `loops/catalogue.py`. Each has an environment whose setpoints move, and one where they stay.
LOOPS = (
    *("Heater", "SteamExchanger", "PaperDryer", "Reboiler", "SurgeTank", "StickyValve", "TwoTanks"),
    *("Distillation", "BoilerDrum", "Reactor", "Headbox", "Chlorinator"),
)
FIXED_SETPOINT = "FixedSetpoint"
TESTBEDS |= {
    f"raycal/{name}{suffix}-v0": (f"raycal.testbeds.loops.catalogue:{name}.{dynamics}", None)
    for name in LOOPS
    for suffix, dynamics in (("", "servo"), (FIXED_SETPOINT, "regulator"))
}

for _id, (_dynamics, _limit) in TESTBEDS.items():
    gymnasium.register(
        _id, "raycal.testbeds.compiled:CompiledEnv", max_episode_steps=_limit, kwargs={"dynamics": _dynamics}
    )
