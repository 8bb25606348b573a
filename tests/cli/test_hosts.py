"""A run across two hosts, which are network namespaces of this machine joined by a virtual cable."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import small_models
from test_launcher import LONG, Job
from test_parallel import assert_same

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts(mpi):
    names = [f"gradloom-{os.getpid()}-{address}" for address in ADDRESSES]
    if not shutil.which("ip"):
        pytest.skip("there is no ip command")
    if subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make network namespaces")
    try:
        ip("netns", "add", names[1])
        ip("link", "add", "cable", "netns", names[0], "type", "veth", "peer", "name", "cable", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        # MPI passes over an interface that has no carrier yet.
        while not all("state UP" in ip("-n", name, "link", "show", "cable") for name in names):
            time.sleep(0.05)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_run_on_two_hosts_that_loses_a_rank_resumes_to_the_same_bits(cli, hosts):
    small_models.transformer(cli)
    # It stands in for ssh.
    remote = Path("remote").resolve()
    remote.write_text(
        f"""#!/bin/sh
        while [ "${{1#-}}" != "$1" ]; do shift; done
        host=$1; shift
        exec ip netns exec {hosts[0].removesuffix(ADDRESSES[0])}$host sh -c "$*"
        """
    )
    remote.chmod(0o755)
    cli.launcher = [
        *["ip", "netns", "exec", hosts[0], "mpirun", "-n", "4", "-ppn", "2", "-hosts", ",".join(ADDRESSES)],
        *["-launcher", "ssh", "-launcher-exec", remote, "-iface", "cable"],
        *["-genv", "MPIR_CVAR_CH4_NETMOD", "ofi", "-genv", "FI_PROVIDER", "tcp", "-genv", "FI_TCP_IFACE", "cable"],
    ]
    saving = "--checkpoint saved --checkpoint-every 2 --resume"
    assert "rank 3 (process" in Job(cli, f"{LONG} {saving} --steps 1000000").signal(3, signal.SIGKILL)
    steps = Path("log.jsonl").read_text().count("\n") + 3
    resumed = cli.train(f"{LONG} {saving} --steps {steps}")
    assert "resuming after step" in resumed.stderr
    assert_same(resumed, cli.train(f"{LONG} --steps {steps}"), 0)

    # The second stage is on the second host, and sends its gradient of the embedding in every step.
    received = json.loads(ip("-n", hosts[0], "-json", "-stats", "link", "show", "cable"))[0]["stats64"]["rx"]["bytes"]
    assert received > steps * resumed.weights["embedding"].nbytes
