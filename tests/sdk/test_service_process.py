import os
import signal
from contextlib import closing

import psutil
import pytest

from tilewright._local.connection import connect
from tilewright._local.service_process import ServiceProcess
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.errors import ServiceError, is_temporary
from tilewright.protocol.jobs import JobRequest

REQUEST = JobRequest(problem={"op": "dot", "n": 8})


def test_it_outlasts_ctrl_c_and_leaves_the_database_in_one_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    with closing(ServiceProcess()) as service:
        process = max(psutil.Process().children(), key=psutil.Process.create_time)
        os.kill(process.pid, signal.SIGINT)
        with connect(None, service) as api:
            os.kill(process.pid, signal.SIGINT)
            job = api.submit(REQUEST)
    assert not process.is_running()
    assert [each.name for each in tmp_path.iterdir()] == ["tilewright.db"]
    with connect(None) as api:
        assert api.job(job.id).state == "queued"


def test_nobody_waits_for_one_that_has_died(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    with closing(ServiceProcess()) as service, connect(None, service) as api:
        max(psutil.Process().children(), key=psutil.Process.create_time).kill()
        with pytest.raises(ServiceError, match="died") as raised:
            api.submit(REQUEST)
    assert not is_temporary(raised.value)


def test_a_database_that_cannot_be_opened_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    (tmp_path / "tilewright.db").write_text("not a database" * 100)
    with closing(ServiceProcess()) as service, pytest.raises(InvalidInput, match="cannot open the database"):
        service.open()
