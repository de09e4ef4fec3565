"""The chart and the kustomize example, applied to a real API server. No kubelet runs their pods."""

import json
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from harness import install
from harness.process import Service, free_port, run
from test_kubernetes import ALL_VALUES, CHART, EXAMPLE, Manifest

TOKEN = "test"
# Stands in for the Prometheus Operator's definition, so a PodMonitor's fields are not checked.
POD_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podmonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PodMonitor", "plural": "podmonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


@dataclass
class Cluster:
    config: Path

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        flags = [f"--kubeconfig={self.config}", f"--cache-dir={self.config.parent / 'cache'}"]
        program = install.program("kubectl")
        return run(program, *flags, "--warnings-as-errors", *arguments, stdin=stdin)

    def helm(self, *arguments: str | Path, stdin: str = "") -> str:
        env = {"KUBECONFIG": str(self.config), "KUBECACHEDIR": str(self.config.parent / "cache")}
        return run(install.program("helm"), *arguments, env=env, stdin=stdin)

    def namespace(self, name: str, security: str) -> str:
        """Makes one that enforces a Pod Security Standard, and returns the flag that selects it."""
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, f"pod-security.kubernetes.io/enforce={security}")
        self.kubectl("create", "serviceaccount", "default", "-n", name)
        return f"--namespace={name}"

    def deployment(self, namespace: str) -> Manifest:
        [found] = json.loads(self.kubectl("get", "deployments", namespace, "-ojson"))["items"]
        return found

    def admit_pod(self, namespace: str) -> Manifest:
        """Creates the Deployment's pod, as its controller would."""
        pod = self.deployment(namespace)["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"]["generateName"] = "pod-"
        return json.loads(self.kubectl("create", namespace, "-ojson", "-f-", stdin=json.dumps(pod)))


def start_etcd(folder: Path, url: str) -> Service:
    peer = f"http://127.0.0.1:{free_port()}"
    urls = [f"--{it}-client-urls={url}" for it in ["listen", "advertise"]]
    urls += [f"--{it}-peer-urls={peer}" for it in ["listen", "initial-advertise"]]
    return Service([install.program("etcd"), *urls, f"--initial-cluster=default={peer}"], folder)


def start_api_server(folder: Path, port: int, etcd: str) -> Service:
    key, certificate = folder / "key.pem", folder / "cert.pem"
    subject = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    words = [f"--{name}={value}" for name, value in flags.items()]
    return Service([install.program("kube-apiserver"), *words], folder)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    url, etcd = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"

    def is_ready() -> bool:
        trust = ssl.create_default_context(cafile=folder / "cert.pem")
        headers = {"authorization": f"Bearer {TOKEN}"}
        with suppress(httpx.TransportError):
            reply = httpx.get(f"{url}/readyz", headers=headers, verify=trust, trust_env=False)
            return reply.is_success
        return False

    with start_etcd(folder / "etcd", etcd), start_api_server(folder, port, etcd) as server:
        server.wait_for("the API server", is_ready)
        this = Cluster(folder / "kubeconfig")
        authority = f"--certificate-authority={folder / 'cert.pem'}"
        this.kubectl("config", "set-cluster", "test", f"--server={url}", authority)
        this.kubectl("config", "set-credentials", "test", f"--token={TOKEN}")
        this.kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
        this.kubectl("config", "use-context", "test")
        this.kubectl("create", "-f-", stdin=json.dumps(POD_MONITORS))
        this.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield this


def test_the_chart_installs_upgrades_and_leaves_nothing(cluster: Cluster) -> None:
    namespace = cluster.namespace("tier", "restricted")
    cluster.helm("install", "tier", CHART, namespace)
    assert cluster.admit_pod(namespace)["spec"]["containers"][0]["name"] == "streamtap"

    cluster.helm("upgrade", "tier", CHART, namespace, "--values=-", stdin=json.dumps(ALL_VALUES))
    assert cluster.deployment(namespace)["metadata"]["generation"] == 2
    assert cluster.admit_pod(namespace)["metadata"]["labels"]["build"] == "20260101"

    kinds = "deployments,services,poddisruptionbudgets,podmonitors"
    assert len(cluster.kubectl("get", kinds, namespace, "-oname").split()) == 4
    cluster.helm("uninstall", "tier", namespace)
    assert cluster.kubectl("get", kinds, namespace, "-oname") == ""


def test_the_sidecar_is_added_to_a_running_deployment(cluster: Cluster) -> None:
    namespace = cluster.namespace("sidecar", "baseline")
    cluster.kubectl("apply", namespace, "--validate=strict", "-f", EXAMPLE / "vllm.yaml")
    patched = run(install.program("kustomize"), "build", EXAMPLE)
    cluster.kubectl("apply", namespace, "--validate=strict", "-f-", stdin=patched)

    [sidecar] = cluster.admit_pod(namespace)["spec"]["initContainers"]
    assert (sidecar["name"], sidecar["restartPolicy"]) == ("streamtap", "Always")
    [port] = json.loads(cluster.kubectl("get", "service/vllm", namespace, "-ojson"))["spec"][
        "ports"
    ]
    assert port["targetPort"] in sidecar["ports"][0].values()
