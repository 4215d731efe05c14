"""The files in deploy/, checked with no container engine and no cluster."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support.servers import LOOPBACK, free_port, program
from tests.support.worker import wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
KUBERNETES = ["1.33", "1.37"]  # The oldest that docs/how-to/deploying.md allows, and a recent one.
RELEASE_SECONDS = 5  # What a worker may take to exit once its grace has run out.
WORKLOADS = {"kubernetes": "Deployment", "kubernetes-volume": "StatefulSet"}

each_variant = pytest.mark.parametrize("variant", WORKLOADS)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def manifests(variant):
    """By kind. `kustomize` reads only files."""
    text = output_of(
        program("kubectl"), "kustomize", DEPLOY / variant, env={"KUBECONFIG": os.devnull}
    )
    documents = list(yaml.safe_load_all(text))
    by_kind = {document["kind"]: document for document in documents}
    assert len(by_kind) == len(documents)
    return by_kind


def workload(variant):
    return manifests(variant)[WORKLOADS[variant]]


def pod(variant):
    return workload(variant)["spec"]["template"]["spec"]


def container(variant):
    (only,) = pod(variant)["containers"]
    return only


def trigger(variant):
    (only,) = manifests(variant)["ScaledObject"]["spec"]["triggers"]
    return only["metadata"]


def annotations(variant):
    return workload(variant)["spec"]["template"]["metadata"]["annotations"]


def probes(variant):
    return [
        container(variant)[f"{kind}Probe"]["httpGet"]
        for kind in ("startup", "liveness", "readiness")
    ]


@cache
def compose_worker():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    return json.loads(output_of(*command, env={"PGPASSWORD": "chosen"}))["services"]["worker"]


def compose_probe():
    """Its port and path."""
    return re.search(r":(\d+)(/\w+)", compose_worker()["healthcheck"]["test"][-1]).groups()


def instructions(name):
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)


def image_command():
    return json.loads(instructions("CMD")[-1])


def image_environment():
    return dict(pair.split("=") for pair in instructions("ENV")[-1].split())


def flag(command, name):
    return command[command.index(name) + 1]


@each_variant
@pytest.mark.parametrize("version", KUBERNETES)
def test_manifests_fit_the_schemas(variant, version):
    for kind, document in manifests(variant).items():
        if kind != "ScaledObject":  # KEDA's schema is not among them.
            assert kubernetes_validate.validate(document, version, strict=True) == version


@each_variant
def test_everything_points_at_the_workers(variant):
    found, workers = manifests(variant), workload(variant)
    labels = workers["spec"]["template"]["metadata"]["labels"]
    assert workers["spec"]["selector"] == {"matchLabels": labels}
    assert found["PodDisruptionBudget"]["spec"]["selector"] == {"matchLabels": labels}
    assert pod(variant)["serviceAccountName"] == found["ServiceAccount"]["metadata"]["name"]
    settings = {"configMapRef": {"name": found["ConfigMap"]["metadata"]["name"]}}
    assert settings in container(variant)["envFrom"]
    target = {"kind": workers["kind"], "name": workers["metadata"]["name"]}
    assert found["ScaledObject"]["spec"]["scaleTargetRef"] == target
    namespaces = {document["metadata"]["namespace"] for document in found.values()}
    assert namespaces == set(re.findall(r'namespace="(.*?)"', trigger(variant)["query"]))
    assert trigger(variant)["threshold"] == flag(container(variant)["args"], "--concurrency")


@each_variant
def test_a_pod_can_write_its_workdir(variant):
    claims = workload(variant)["spec"].get("volumeClaimTemplates", [])
    claimed = [claim["metadata"]["name"] for claim in claims]
    mounts = {mount["mountPath"]: mount["name"] for mount in container(variant)["volumeMounts"]}
    volumes = [volume["name"] for volume in pod(variant)["volumes"]]
    assert sorted(mounts.values()) == sorted(volumes + claimed)
    work = mounts[os.path.dirname(image_environment()["OUTLAST_WORKDIR"])]
    assert (work in claimed) == (variant == "kubernetes-volume")
    user = pod(variant)["securityContext"]
    assert instructions("USER") == [f"{user['runAsUser']}:{user['runAsGroup']}"]


@each_variant
def test_a_pod_has_time_to_drain(variant):
    grace = float(manifests(variant)["ConfigMap"]["data"]["OUTLAST_GRACE"])
    assert pod(variant)["terminationGracePeriodSeconds"] >= grace + RELEASE_SECONDS


def test_a_compose_worker_has_time_to_drain():
    grace = float(compose_worker()["environment"]["OUTLAST_GRACE"])
    minutes, seconds = re.fullmatch(
        r"(?:(\d+)m)?(\d+)s", compose_worker()["stop_grace_period"]
    ).groups(0)
    assert 60 * int(minutes) + int(seconds) >= grace + RELEASE_SECONDS


@each_variant
def test_probes_and_scrapes_use_the_workers_port(variant):
    port = flag(container(variant)["args"], "--port")
    named = {entry["name"]: str(entry["containerPort"]) for entry in container(variant)["ports"]}
    assert {named[probe["port"]] for probe in probes(variant)} == {port}
    assert annotations(variant)["prometheus.io/port"] == port


def test_the_image_and_compose_agree_on_the_port():
    assert instructions("EXPOSE") == [flag(image_command(), "--port")] == [compose_probe()[0]]


def test_outlast_knows_every_variable():
    def variables(paths):
        return {name for path in paths for name in re.findall(r"OUTLAST_\w+", path.read_text())}

    used = variables(
        [DEPLOY / "Dockerfile", *DEPLOY.rglob("*.yaml"), ROOT / "docs/how-to/deploying.md"]
    )
    assert "OUTLAST_STORE" in used
    assert used <= variables((ROOT / "src").rglob("*.py"))


def test_the_builder_is_sent_what_the_dockerfile_copies():
    copies = [line.split() for line in instructions("COPY") if not line.startswith("--from")]
    copied = {source for words in copies for source in words[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert [source for source in copied if not (ROOT / source).exists()] == []


@pytest.mark.parametrize("source", ["image", "pod"])
def test_the_workers_command_does_what_the_manifests_expect(source, tmp_path):
    name, *arguments = image_command() if source == "image" else container("kubernetes")["args"]
    port = free_port()
    arguments[arguments.index("--host") + 1] = LOOPBACK
    arguments[arguments.index("--port") + 1] = str(port)
    outlast = Path(sys.executable).with_name(name)
    environment = {
        **image_environment(),
        **manifests("kubernetes")["ConfigMap"]["data"],
        "PATH": os.environ["PATH"],
        "OUTLAST_STORE": str(tmp_path / "store"),
        "OUTLAST_WORKDIR": str(tmp_path / "work"),
    }
    del environment["OUTLAST_BLOBS"]
    place = {"cwd": DEPLOY, "env": environment}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with suppress(OSError), direct.open(f"http://{LOOPBACK}:{port}{path}", timeout=5) as reply:
            return reply.status, reply.read().decode()

    def status():
        return json.loads(output_of(outlast, "show", "a", "--json", **place))["status"]

    run = [outlast, "run", "app.py:count", "--id", "a", "--input", '{"to": 1}']
    output_of(*run, "--detach", **place)
    with subprocess.Popen([outlast, *arguments], **place) as worker:
        try:
            for path in [compose_probe()[1], *(probe["path"] for probe in probes("kubernetes"))]:
                wait_until(lambda path=path: get(path), path)
            wait_until(lambda: status() == "done", "the example to finish")
            _, metrics = get(annotations("kubernetes")["prometheus.io/path"])
        finally:
            worker.terminate()
    assert worker.returncode == 143
    assert output_of(*run, **place) == "1\n"
    queried = set(re.findall(r"outlast_\w+", trigger("kubernetes")["query"]))
    assert queried
    assert queried <= set(re.findall(r"^# TYPE (\w+) gauge", metrics, re.MULTILINE))
