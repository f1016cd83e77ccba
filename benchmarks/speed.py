"""Every speed target as a ratio from one run. It takes about 15 minutes, on an idle machine.

python -m benchmarks.speed

Each group runs in a process of its own, so that its peak memory is its own.
"""

import subprocess
import sys

GROUPS = {
    "Agents, in steps per second on one core: raycal, peer, ratio": ["benchmarks.agents"],
    "Models, in CPU time on one core: raycal, peer, ratio": [
        "benchmarks.models",
        "copies",
        "step",
        "ensemble",
    ],
    "Studies and commands, by the wall clock on two cores": ["benchmarks.study"],
}

if __name__ == "__main__":
    for title, arguments in GROUPS.items():
        print(f"\n{title}", flush=True)
        subprocess.run([sys.executable, "-m", *arguments], check=True)
