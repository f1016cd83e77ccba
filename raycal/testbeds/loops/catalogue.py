"""The simulated plants. Their figures are plausible, and fitted to no real plant. Times are in samples.

Each tuning takes the process as the half rule reduces it, with half a sample added to the dead time. A
nonlinear process is tuned where its gain is highest.
"""

from math import log

from raycal.testbeds import LOOPS
from raycal.testbeds.compiled import EnvDynamics
from raycal.testbeds.loops.control import simc, simc_integrator
from raycal.testbeds.loops.parts import Disturbance, Sensor, Valve
from raycal.testbeds.loops.plant import Loop, Plant
from raycal.testbeds.loops.processes import GravityTanks, Linear, Path, StirredReactor

FOURFOLD = log(4) / 50  # the curvature at which a valve's gain changes fourfold from 25% to 75%

Heater = Plant(
    "Heater",
    period=10,
    loops=(Loop(Sensor("Temp [C]", 60, 0.08), Valve("Power [%]"), (52, 68), simc(0.6, 20, 3.5)),),
    process=Linear([Path(0.6, (18, 4), 1), Path(1, (18, 4)), Path(-1, (18, 4))]),
    measured=(Disturbance("InletTemp [C]", 18, 1.5, 200),),
    unmeasured=(Disturbance("heat loss", 0, 0.4, 400),),
)
SteamExchanger = Plant(
    "SteamExchanger",
    period=5,
    loops=(
        Loop(Sensor("OutletTemp [C]", 70, 0.1), Valve("Steam [%]", FOURFOLD), (61, 88), simc(1.0, 11.5, 8)),
    ),
    process=Linear([Path(0.5, (10, 3), 6), Path(-0.8, (8,), 2), Path(1, (10, 3))]),
    measured=(Disturbance("Flow [m3/h]", 30, 1.5, 150),),
    unmeasured=(Disturbance("steam pressure", 0, 0.4, 400),),
    nonlinear=True,
)
PaperDryer = Plant(
    "PaperDryer",
    period=15,
    loops=(Loop(Sensor("Moisture [%]", 7, 0.03, 0.8), Valve("Steam [%]"), (5, 9), simc(-0.1, 8, 14.5)),),
    process=Linear([Path(-0.1, (8,), 14), Path(0.02, (4,), 5), Path(1, (8,))]),
    measured=(Disturbance("Speed [m/min]", 900, 10, 300),),
    unmeasured=(Disturbance("press moisture", 0, 0.06, 400),),
    setpoint_hold=200,
)
Reboiler = Plant(
    "Reboiler",
    period=30,
    loops=(Loop(Sensor("BottomTemp [C]", 110, 0.05), Valve("Steam [%]"), (105, 115), simc(0.3, 12, 10.5)),),
    process=Linear([Path(0.3, (10, 4), 1, lead=-7), Path(1, (12,))]),
    unmeasured=(Disturbance("feed composition", 0, 0.2, 400),),
)
SurgeTank = Plant(
    "SurgeTank",
    period=10,
    loops=(Loop(Sensor("Level [%]", 50, 0.15), Valve("Outlet [%]"), (42, 58), simc_integrator(-0.04, 5)),),
    process=Linear([Path(-0.04, (3,), 2), Path(0.04, (1,)), Path(0.04, (1,))], integrating=True),
    measured=(Disturbance("Inflow [m3/h]", 50, 4, 150),),
    unmeasured=(Disturbance("recycle", 0, 0.4, 400),),
)
StickyValve = Plant(
    "StickyValve",
    period=2,
    loops=(
        Loop(
            Sensor("Pressure [kPa]", 400, 0.6),
            Valve("Valve [%]", stiction=4, slip=2),
            (340, 460),
            simc(4, 9, 3.5),
        ),
    ),
    process=Linear([Path(4, (8, 2), 2), Path(-1, (8,))]),
    unmeasured=(Disturbance("demand", 0, 2.5, 400),),
    nonlinear=True,
)
TwoTanks = Plant(
    "TwoTanks",
    period=5,
    loops=(Loop(Sensor("Level [cm]", 40, 0.2), Valve("Pump [%]"), (12, 70), simc(2.1, 26.5, 5.8)),),
    process=GravityTanks(),
    unmeasured=(Disturbance("side stream", 0, 0.5, 400),),
    nonlinear=True,
)
# The lags, dead times and relative gain (2) are near those of Wood and Berry's column. The loops are detuned
# for their coupling.
Distillation = Plant(
    "Distillation",
    period=60,
    loops=(
        Loop(Sensor("TopTemp [C]", 68, 0.03), Valve("Reflux [%]"), (67, 69), simc(-0.2, 17, 1.5, 6)),
        Loop(Sensor("BottomTemp [C]", 96, 0.04), Valve("Steam [%]"), (94.5, 97.5), simc(0.3, 14, 3.5, 10)),
    ),
    process=Linear(
        [Path(-0.2, (17,), 1), Path(0.2, (21,), 3), Path(-0.15, (15,), 8), Path(0.6, (15,))],
        [Path(-0.15, (11,), 7), Path(0.3, (14,), 3), Path(-0.2, (13,), 3), Path(1, (13,))],
    ),
    measured=(Disturbance("Feed [t/h]", 40, 1.5, 200),),
    unmeasured=(Disturbance("feed composition", 0, 0.12, 400),),
    setpoint_hold=200,
)
BoilerDrum = Plant(
    "BoilerDrum",
    period=5,
    loops=(
        Loop(Sensor("Level [%]", 50, 0.2, 0.6), Valve("Feedwater [%]"), (44, 56), simc_integrator(0.04, 10)),
    ),
    process=Linear(
        [Path(0.04, (3, 1), 1, lead=-5), Path(-0.04, (3, 1), lead=-7), Path(-0.04, (2,))], integrating=True
    ),
    measured=(Disturbance("SteamFlow [t/h]", 50, 2, 300),),
    unmeasured=(Disturbance("blowdown", 0, 0.3, 400),),
    setpoint_hold=200,
)
Reactor = Plant(
    "Reactor",
    period=20,
    loops=(Loop(Sensor("Temp [C]", 80, 0.08), Valve("Coolant [%]"), (70, 92), simc(-0.7, 22, 4)),),
    process=StirredReactor(),
    indicators=(Sensor("JacketTemp [C]", 70, 0.15),),
    measured=(Disturbance("FeedTemp [C]", 70, 1, 200),),
    unmeasured=(Disturbance("feed concentration", 1, 0.008, 400),),
    nonlinear=True,
)
Headbox = Plant(
    "Headbox",
    period=2,
    loops=(
        Loop(Sensor("Pressure [kPa]", 60, 0.12, 0.5), Valve("Air [%]"), (55, 65), simc(0.5, 7, 2.5, 5)),
        Loop(Sensor("Level [cm]", 50, 0.15, 0.5), Valve("Stock [%]"), (44, 56), simc(0.8, 16.5, 4, 8)),
    ),
    process=Linear(
        [Path(0.5, (6, 2), 1), Path(0.3, (9,), 2), Path(0.4, (6,))],
        [Path(-0.5, (12, 2), 1), Path(0.8, (15, 3), 2), Path(1, (15,))],
    ),
    unmeasured=(Disturbance("stock supply", 0, 0.5, 400),),
)
Chlorinator = Plant(
    "Chlorinator",
    period=60,
    loops=(
        Loop(
            Sensor("Residual [mg/L]", 2, 0.01, 0.7),
            Valve("Dose [%]", -FOURFOLD),
            (1.1, 2.45),
            simc(0.05, 6, 11.5),
        ),
    ),
    process=Linear([Path(0.025, (5, 2), 10), Path(-0.004, (5,), 8), Path(-1, (6,))]),
    measured=(Disturbance("Flow [m3/h]", 400, 12, 300),),
    unmeasured=(Disturbance("chlorine demand", 0, 0.02, 400),),
    nonlinear=True,
    setpoint_hold=200,
)

PLANTS: dict[str, Plant] = {name: globals()[name] for name in LOOPS}


def plant_of(dynamics: EnvDynamics | None) -> Plant | None:
    return next((plant for plant in PLANTS.values() if dynamics in (plant.servo, plant.regulator)), None)
