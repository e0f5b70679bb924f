import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tilewright.runners.agent.device_lock import GPU_LOCKS

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs Docker Compose")


def runners(*options):
    command = ["docker-compose", *options, "config", "--format", "json"]
    environment = os.environ | {"POSTGRES_PASSWORD": "a", "RUNNER_TOKEN": "b"}
    config = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[2], env=environment)
    return {name: each for name, each in json.loads(config)["services"].items() if each["command"] == ["runner"]}


def test_the_nvidia_profile_replaces_the_cpus_runner_and_shares_the_locks():
    assert list(runners()) == ["runner"]
    [runner] = runners("--profile", "nvidia").values()
    assert [(each["source"], each["target"]) for each in runner["volumes"]] == [(str(GPU_LOCKS),) * 2]
