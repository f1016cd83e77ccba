"""Stand-ins for a few machines with SSH: Linux namespaces on a private bridge, with no route out."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
WORK = Path("/run/rehearsal")  # on a tmpfs that vanishes with the namespaces
HOME = Path("/tmp/home")  # each machine has its own /tmp
KEY = HOME / "key"
NAMES = ("laptop", "head", "worker1", "worker2")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, start=1)}
UNSHARE = ["unshare", "--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc"]


def shell(script: str) -> str:
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def become_laptop() -> None:
    """Run this script again as the first process of new namespaces. When it ends, all that it began ends."""
    if os.environ.get("HOME") != str(HOME):
        path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        environment = {"HOME": str(HOME), "PATH": path, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        os.execvpe("unshare", [*UNSHARE, sys.executable, *sys.argv], environment)
    hosts = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
    shell(f"""
        mount -t tmpfs tmpfs /run && mkdir -p {WORK} /run/sshd && cd {WORK}
        printf '127.0.0.1 localhost\n{hosts}' >hosts && mount --bind hosts /etc/hosts
        printf 'root:*:0:0::{HOME}:/bin/bash\nsshd:*:65534:65534::/run/sshd:/bin/false\n' >passwd
        mount --bind passwd /etc/passwd
        ssh-keygen -q -t ed25519 -N '' -f host_key && ssh-keygen -q -t ed25519 -N '' -f key
        {_own_disk("laptop")}
        mv key {KEY}
        ip link add name bridge0 type bridge
        ip address add {ADDRESSES["laptop"]}/24 dev bridge0 && ip link set bridge0 up
    """)


@dataclass(frozen=True)
class Machine:
    name: str
    process: subprocess.Popen

    @classmethod
    def boot(cls, name: str, profile: str) -> "Machine":
        """A machine that runs only sshd, and whose shells begin with `profile`."""
        script = f"""
            {_own_disk(name)}
            echo {shlex.quote(profile)} >{HOME}/.bashrc
            echo ready && read
            ip address add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up
            /usr/sbin/sshd -D -f /dev/null -h {WORK}/host_key -o AuthorizedKeysFile={WORK}/key.pub \
                -o StrictModes=no -o PasswordAuthentication=no -o PidFile=none &
            wait
        """
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([*UNSHARE, "bash", "-ec", script], **pipes)
        process.stdout.readline()
        shell(f"ip link add name {name} master bridge0 up type veth peer name eth0 netns {process.pid}")
        process.stdin.write(b"\n")
        process.stdin.flush()
        machine = cls(name, process)
        while machine.run("true").returncode:
            time.sleep(0.2)
        return machine

    def run(self, command: str) -> subprocess.CompletedProcess:
        options = ["-i", KEY, "-o", "StrictHostKeyChecking=no", "-o", "LogLevel=error"]
        ssh = ["ssh", *options, self.name, f"source ~/.bashrc; {command}"]
        return subprocess.run(ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def power_off(self) -> None:
        """The cable goes first, so that its peers hear nothing more, as when a real machine dies."""
        shell(f"ip link set {self.name} down")
        self.process.kill()
        self.process.wait()


def _own_disk(name: str) -> str:
    """Shell lines for a machine's own name, /tmp and shared memory. Only raycal and Python show through."""
    disk = WORK / name
    needed = [
        path for path in map(Path, (CHECKOUT, sys.prefix, sys.base_prefix)) if path.is_relative_to("/tmp")
    ]
    binds = [
        shlex.join(["mount", "--mkdir", "--bind", str(p), str(disk / p.relative_to("/tmp"))]) for p in needed
    ]
    return "\n".join(
        [
            f"hostname {name} && ip link set lo up && mkdir -p {disk}/home",
            *binds,
            f"mount --rbind {disk} /tmp && mount -t tmpfs tmpfs /dev/shm",
        ]
    )
