"""The merge on a real Dask scheduler, with workers in processes of their own, on loopback."""

import os
import signal
import socket
from unittest import mock

import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import opctl
from opanalysis.load.scheduling import FAN_IN
from tests.support.clusters import write_cluster
from tests.support.command import Opctl
from tests.support.graphs import write_known

NODES = 2 * FAN_IN + 3


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """The stores of a cluster, among them one that has stacks and one that is damaged."""
    folder = tmp_path_factory.mktemp("nodes")
    write_known(folder / "stacked")
    (folder / "empty").mkdir()
    return write_cluster(folder, NODES)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with (
        mock.patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS=1 here, for its workers.
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "words",
    [
        ("--by", "host,symbol", "--image", "app", "--host", "node[02-30]"),
        ("--tree",),
        ("--imbalance", "--job", 7),
    ],
)
def test_the_result_equals_the_local_one(dask, nodes, words):
    local = Opctl(nodes).json("report", *words)
    assert local["rows"]
    assert "empty is left out" in local["warnings"][0]
    assert Opctl(nodes).json("report", *words, "--scheduler", dask.scheduler.address) == local


def test_an_unpacked_archive_joins_what_the_workers_read(dask, nodes, tmp_path):
    Opctl(nodes.parent / "stacked")("archive", "-o", archive := tmp_path / "one.tar.zst")
    merged = opctl.load(nodes, archive=archive, scheduler=dask.scheduler.address)
    assert merged.report("time,symbol") == opctl.load(nodes, archive=archive).report("time,symbol")


def test_the_result_is_the_same_when_a_worker_is_killed(dask, nodes, tmp_path):
    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        """Ends the first worker to finish a sum, with that sum and the parts that it holds."""

        def transition(self, key, start, finish, **_):
            if "combine" in str(key) and (start, finish) == ("executing", "memory"):
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    dask.register_plugin(Killer(), name="killer")
    merged = Opctl(nodes).json("report", "-l", "--scheduler", dask.scheduler.address)
    assert marker.exists()
    assert merged == Opctl(nodes).json("report", "-l")


def test_a_scheduler_that_does_not_answer_is_named(nodes):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        result = Opctl(nodes).attempt(
            "report",
            *("--scheduler", address),
            env=os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"},
        )
    assert result.returncode == 1
    assert f"cannot reach a Dask scheduler at {address}" in result.stderr
    assert "Traceback" not in result.stderr
