import os
import socket

import pytest

from reconciler.demo import control_plane as module
from reconciler.demo.control_plane import ControlPlane
from reconciler.errors import ClusterError, MissingToolError
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually


def test_controllers_make_and_collect_children(kubectl):
    kubectl("create", "deployment", "web", "--image=web:1")
    eventually(lambda: kubectl.json("replicasets")["items"])
    kubectl("delete", "deployment", "web")
    eventually(lambda: not kubectl.json("replicasets")["items"], timeout=90)


@pytest.mark.server
def test_it_survives_a_taken_port_and_a_restart_and_stops_with_its_block(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports, free_port = [taken.getsockname()[1]], module.free_port
        monkeypatch.setattr(module, "free_port", lambda: ports.pop() if ports else free_port())

        with ControlPlane(tmp_path, controllers=False) as plane:
            assert "address already in use" in (tmp_path / "kube-apiserver.log").read_text()
            kubectl = Kubectl(plane.kubeconfig)
            kubectl("create", "configmap", "kept")

            plane.stop_api_server()
            with pytest.raises(AssertionError, match="refused"):
                kubectl("get", "cm/kept")

            plane.start_api_server()
            assert kubectl.json("cm/kept")["metadata"]["name"] == "kept"

    with pytest.raises(AssertionError, match="refused"):
        kubectl("get", "cm/kept")


@pytest.mark.server
def test_a_server_that_fails_is_reported_with_the_end_of_its_log(tmp_path):
    (tmp_path / "certs").write_text("a file where the API server wants a folder")
    with pytest.raises(ClusterError, match=r"(?s)kube-apiserver exited.*not a directory"), ControlPlane(tmp_path):
        pass


def test_a_missing_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(MissingToolError, match="Cannot start etcd"), ControlPlane(tmp_path):
        pass
