"""The Helm chart, before a real Kubernetes API server. There is no kubelet, so the pods' commands run as processes."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.cli.commands import Shell, eventually

CHART = Path(__file__).resolve().parents[2] / "deploy" / "helm" / "tilewright"
REQUIRED = "database.url=postgresql://tilewright@db/tilewright,service.image=example/a:1,runner.image=example/b:1"

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("helm", "kubectl", "kube-apiserver", "etcd"))), reason="needs Kubernetes and Helm"
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def definition(kind):
    """KEDA's kind, without its schema."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
    spec = {"group": "keda.sh", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.keda.sh"},
        "spec": spec,
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs a command against an API server whose namespace warns of any pod that is not `restricted`."""
    folder = tmp_path_factory.mktemp("kubernetes")
    etcd, peer, port = (free_port() for _ in range(3))

    def run(command, text=None, check=True):
        environment = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
        done = subprocess.run(command.split(), input=text, cwd=folder, env=environment, capture_output=True, text=True)
        assert not (check and (done.returncode or "Warning" in done.stderr or "violate" in done.stderr)), done.stderr
        return done

    run("openssl genrsa -out accounts.key 2048")
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    servers = (
        f"etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:{etcd} "
        f"--advertise-client-urls http://127.0.0.1:{etcd} --listen-peer-urls http://127.0.0.1:{peer}",
        f"kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {port} "
        "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir . --token-auth-file tokens.csv "
        "--service-account-issuer test --service-account-key-file accounts.key "
        "--service-account-signing-key-file accounts.key --service-cluster-ip-range 10.0.0.0/24",
    )
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for server in servers:
            stack.callback(stack.enter_context(subprocess.Popen(server.split(), cwd=folder, stderr=log)).kill)
        eventually((folder / "apiserver.crt").exists, 120)
        run(f"kubectl config set-cluster c --server https://127.0.0.1:{port} --certificate-authority apiserver.crt")
        run("kubectl config set-credentials u --token secret")
        run("kubectl config set-context x --cluster c --user u --namespace tuning")
        run("kubectl config use-context x")
        eventually(lambda: run("kubectl get --raw /readyz", check=False).stdout == "ok", 120)
        run("kubectl create namespace tuning")
        run("kubectl label namespace tuning pod-security.kubernetes.io/warn=restricted")
        for kind in ("ScaledObject", "TriggerAuthentication"):
            run("kubectl create -f -", json.dumps(definition(kind)))
        eventually(lambda: not run("kubectl get scaledobjects,triggerauthentications", check=False).returncode)
        yield run


@pytest.mark.parametrize(
    "options",
    [
        "runner.replicas=3",
        "autoscaling.enabled=true,runner.allowUploadedKernels=true,runner.runtimeClassName=nvidia,service.replicas=2,"
        "service.allowedHosts={a.example,b.example:8443},imagePullSecrets[0].name=pull,runner.nodeSelector.gpu=h100",
    ],
)
def test_the_api_server_accepts_every_field(cluster, options):
    rendered = cluster(f"helm template {'x' * 53} {CHART} --set {REQUIRED},{options}").stdout
    accepted = cluster("kubectl create --dry-run=server --validate=strict -o name -f -", rendered).stdout.split()
    assert len(accepted) == (5 if "autoscaling" in options else 3)


def test_a_missing_value_is_named(cluster):
    options = "service.image=a,runner.image=b"
    assert "set database.url" in cluster(f"helm template t {CHART} --set {options}", check=False).stderr


def test_the_installed_pods_commands_bring_up_a_service_that_the_scaler_can_read(cluster, tmp_path):
    cluster(f"helm install tilewright {CHART} --set {REQUIRED},autoscaling.enabled=true")
    objects = json.loads(cluster("kubectl get deployments,statefulsets,scaledobjects -o json").stdout)["items"]
    service, runners, scaler = (each["spec"] for each in objects)
    secret = {"database-password": "unused", "runner-token": "r" * 48, "metrics-token": "m" * 48}

    def variables(container):
        given = {
            each["name"]: each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]]
            for each in container["env"]
        }
        return given | ({"TILEWRIGHT_DB": f"sqlite:///{tmp_path}/db"} if "TILEWRIGHT_DB" in given else {})

    with Shell(tmp_path) as shell:
        pod = service["template"]["spec"]
        for container in pod["initContainers"] * 2:  # they run again at every restart
            shell.run(*container["args"], **variables(container))
        [container] = pod["containers"]
        serving = shell.start(*container["args"], "--host", "127.0.0.1", "--port", 0, **variables(container))
        url = serving.says(r"Serving on ([\w:/.]+)")[1]
        assert httpx.get(url + container["readinessProbe"]["httpGet"]["path"]).status_code == 200
        [runner] = runners["template"]["spec"]["containers"]
        shell.run(*runner["args"], "--exit-when-idle", **variables(runner) | {"TILEWRIGHT_SERVER": url})
        trigger = scaler["triggers"][0]["metadata"]
        bearer = {"Authorization": f"Bearer {secret['metrics-token']}"}
        metrics = httpx.get(url + httpx.URL(trigger["url"]).path, headers=bearer).text
        assert f"\n{trigger['valueLocation']} 0.0\n" in metrics
