"""The example's pod, on a cluster of one node: etcd, an API server, a kubelet and containerd."""

import contextlib
import json
import ssl
import urllib.request
from pathlib import Path

import pytest

from cri_kit import ENDPOINT, EXAMPLE, containerd
from engine_kit import daemon, fetch, scratch, shell
from harness import BUILD, eventually
from runtime_kit import thaw_processes

PROGRAMS = BUILD / "tests/kubernetes/prefix/bin"
NODE, NODE_ADDRESS = "lab", "192.0.2.10"
SERVER, TOKEN = "https://127.0.0.1:6443", "for-the-test"
PODS = "/api/v1/namespaces/default/pods"
POD = f"{PODS}/in-a-microvm"

KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [{"name": NODE, "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
    "users": [{"name": NODE, "user": {"token": TOKEN}}],
    "contexts": [{"name": NODE, "context": {"cluster": NODE, "user": NODE}}],
    "current-context": NODE,
}
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": ENDPOINT,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "10Mi"},
}


def ask(path, body=None, method=None):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/yaml"}
    request = urllib.request.Request(SERVER + path, body and body.encode(), headers, method=method)
    with urllib.request.urlopen(request, context=ssl._create_unverified_context()) as reply:
        return reply.read().decode()


def exists(path):
    with contextlib.suppress(OSError):
        return bool(ask(path))
    return False


def api_server(folder):
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    shell(f"openssl ecparam -name prime256v1 -genkey -noout -out {folder}/key")
    line = [PROGRAMS / "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379"]
    line += [f"--cert-dir={folder}", f"--token-auth-file={folder}/tokens"]
    line += [f"--advertise-address={NODE_ADDRESS}", "--service-cluster-ip-range=10.96.0.0/24"]
    line += [f"--service-account-{kind}-file={folder}/key" for kind in ("key", "signing-key")]
    # No controller runs that would make the default account.
    line += ["--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"]
    return daemon(line, lambda: exists("/readyz"))


def kubelet(folder):
    (folder / "kubeconfig").write_text(json.dumps(KUBECONFIG))
    (folder / "kubelet").write_text(json.dumps(KUBELET_SETTINGS))
    line = [PROGRAMS / "kubelet", f"--kubeconfig={folder}/kubeconfig", f"--config={folder}/kubelet"]
    line += [f"--hostname-override={NODE}", f"--node-ip={NODE_ADDRESS}"]
    return daemon(line, lambda: exists(f"/api/v1/nodes/{NODE}"))


@pytest.fixture(scope="module")
def cluster():
    folder = scratch("kubernetes")
    shell(f"ip address add {NODE_ADDRESS}/32 dev lo")
    etcd = [PROGRAMS / "etcd", f"--data-dir={folder}/etcd"]
    with (
        containerd(),
        daemon(etcd, Path(folder, "etcd/member").exists),
        api_server(folder),
        kubelet(folder),
    ):
        yield


def ready_pod():
    status = json.loads(ask(POD))["status"]
    conditions = {one["type"]: one["status"] for one in status.get("conditions", [])}
    return conditions.get("Ready") == "True" and status


def test_a_pod_with_a_volume_and_a_probe(cluster):
    ask("/apis/node.k8s.io/v1/runtimeclasses", (EXAMPLE / "runtime-class.yaml").read_text())
    # In place of a scheduler.
    ask(PODS, (EXAMPLE / "pod.yaml").read_text().replace("spec:", f"spec:\n  nodeName: {NODE}"))
    status = eventually(ready_pod)
    assert fetch(f"http://{status['podIP']}:8000/").endswith("-thaw\n")
    assert list(thaw_processes().values()).count("thaw-vmm") == 2
    ask(POD, method="DELETE")
    eventually(lambda: not exists(POD) and not thaw_processes())
