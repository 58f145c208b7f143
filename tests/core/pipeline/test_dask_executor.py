"""A real Dask cluster on loopback."""

import os
import signal
import socket

import pytest
from building_damage.core.errors import EngineError
from building_damage.core.pipeline import cluster_connection, dask_executor
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.protocol.messages import Progress
from building_damage.core.protocol.options import AssessOptions
from files import Result, assert_cli_rejects, assess_scene

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as workers:
        yield workers.get_client()


@pytest.mark.parametrize("kill_worker", [False, True])
def test_cluster_result_equals_the_local_result(client, scene, out, kill_worker, monkeypatch):
    monkeypatch.chdir(scene.pre.parent)
    inputs = {
        "pre": scene.pre.name,
        "post": scene.post.name,
        "footprints": None if kill_worker else scene.truth.name,
    }
    pids_to_kill = list(client.run(os.getpid).values())[:1] if kill_worker else []

    def kill_on_progress(message):
        if isinstance(message, Progress) and "cluster" in message.stage and message.done and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    run_assessment(
        AssessOptions(**inputs, out=str(out), scheduler=client.scheduler.address), kill_on_progress, 160
    )
    assert not pids_to_kill
    assert Result(out).table() == assess_scene(out.with_name("alone.gpkg"), 160, **inputs).table()
    assert max(client.run(lambda: dask_executor._load_processor.cache_info().misses).values()) == 1


def test_lost_scheduler_error_explains_how_to_resume():
    settings = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(n_workers=0, **settings) as local_cluster,
        pytest.raises(EngineError, match="run the same command to resume"),
        cluster_connection.connect_to_scheduler(local_cluster.scheduler_address) as client,
    ):
        future = client.submit(int)
        local_cluster.sync(local_cluster.scheduler.close)
        future.result(timeout=60)


def test_unreachable_scheduler_is_rejected(scene, out, monkeypatch):
    monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert "No Dask scheduler" in assert_cli_rejects(
            "assess", "--post", scene.post, "--scheduler", address, "--out", out
        )
