"""The files in deploy/, checked with no container engine and no cluster."""

import json
import os
import re
import subprocess
import sys
import tomllib
import urllib.request
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import e2b
import kubernetes_validate
import pytest
import yaml

from bootstrap.packages import PACKAGES
from tests.support.sandboxes import make_tiny_root, require
from tests.support.servers import LOOPBACK, free_port, program
from tests.support.worker import wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
KUBERNETES = ["1.33", "1.37"]  # The oldest that docs/how-to/deploying.md allows, and a recent one.
RELEASE_SECONDS = 5  # What a worker may take to exit once its grace has run out.
WORKERS = {"kubernetes": "Deployment", "kubernetes-volume": "StatefulSet"}
E2B = "kubernetes-e2b"
WORKLOADS = WORKERS | {E2B: "Deployment"}
KEY = "e2b_0123456789abcdef"

each_variant = pytest.mark.parametrize("variant", WORKLOADS)
each_variant_of_workers = pytest.mark.parametrize("variant", WORKERS)
each_compose_service = pytest.mark.parametrize("service", ["worker", "e2b"])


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


def settings(variant):
    return manifests(variant)["ConfigMap"]["data"]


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
def compose_services(profiles="e2b"):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    environment = {"PGPASSWORD": "chosen", "COMPOSE_PROFILES": profiles}
    return json.loads(output_of(*command, env=environment))["services"]


def compose_probe(service):
    """The port and the path that a service's health check asks for."""
    script = compose_services()[service]["healthcheck"]["test"][-1]
    return re.search(r":(\d+)(/\w+)", script).groups()


def instructions(name):
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def image_command():
    return json.loads(instructions("CMD")[-1])


def image_environment():
    return dict(pair.split("=") for pair in instructions("ENV")[-1].split())


def flag(command, name):
    return command[command.index(name) + 1]


def with_flag(command, name, value):
    at = command.index(name) + 1
    return [*command[:at], str(value), *command[at + 1 :]]


class LocalContainer:
    """Runs a container's commands as plain processes: on SQLite, and on a port of the loopback."""

    def __init__(self, directory, variables):
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        environment = {
            **image_environment(),
            **variables,
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "OUTLAST_STORE": str(directory / "store"),
            "OUTLAST_WORKDIR": str(directory / "work"),
        }
        del environment["OUTLAST_BLOBS"]
        self._options = {"cwd": DEPLOY, "env": environment}

    def outlast(self, *words):
        return output_of("outlast", *words, **self._options)

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(self.url + path, timeout=5) as reply:
            return reply.status, reply.read().decode()

    @contextmanager
    def running(self, command, probe_paths):
        """Enters once the probes pass. Checks that the command then exits cleanly on SIGTERM."""
        command = with_flag(with_flag(command, "--host", LOOPBACK), "--port", self._port)
        with subprocess.Popen(command, **self._options) as process:
            try:
                for path in probe_paths:
                    wait_until(lambda path=path: self.get(path), path)
                yield
            finally:
                process.terminate()
        assert process.returncode == 143


@each_variant
@pytest.mark.parametrize("version", KUBERNETES)
def test_manifests_fit_the_schemas(variant, version):
    for kind, document in manifests(variant).items():
        if kind != "ScaledObject":  # KEDA's schema is not among them.
            assert kubernetes_validate.validate(document, version, strict=True) == version


@each_variant
def test_everything_points_at_the_pods(variant):
    found, workers = manifests(variant), workload(variant)
    labels = workers["spec"]["template"]["metadata"]["labels"]
    assert workers["spec"]["selector"] == {"matchLabels": labels}
    assert found["PodDisruptionBudget"]["spec"]["selector"] == {"matchLabels": labels}
    assert pod(variant)["serviceAccountName"] == found["ServiceAccount"]["metadata"]["name"]
    config_map = {"configMapRef": {"name": found["ConfigMap"]["metadata"]["name"]}}
    assert config_map in container(variant)["envFrom"]
    if "Service" in found:
        assert found["Service"]["spec"]["selector"] == labels
    (spread,) = pod(variant)["topologySpreadConstraints"]
    assert spread["labelSelector"] == {"matchLabels": labels}


@each_variant_of_workers
def test_the_scaler_watches_the_workers(variant):
    found, workers = manifests(variant), workload(variant)
    target = {"kind": workers["kind"], "name": workers["metadata"]["name"]}
    assert found["ScaledObject"]["spec"]["scaleTargetRef"] == target
    namespaces = {document["metadata"]["namespace"] for document in found.values()}
    assert namespaces == set(re.findall(r'namespace="(.*?)"', trigger(variant)["query"]))
    assert trigger(variant)["threshold"] == flag(container(variant)["args"], "--concurrency")


@each_variant
def test_a_pod_can_write_its_workdir_and_temporary_files(variant):
    claims = workload(variant)["spec"].get("volumeClaimTemplates", [])
    claimed = [claim["metadata"]["name"] for claim in claims]
    mounts = {mount["mountPath"]: mount["name"] for mount in container(variant)["volumeMounts"]}
    volumes = [volume["name"] for volume in pod(variant)["volumes"]]
    assert sorted(mounts.values()) == sorted(volumes + claimed)
    assert {"/tmp", "/var/tmp"} <= mounts.keys()
    work = mounts[os.path.dirname(image_environment()["OUTLAST_WORKDIR"])]
    assert (work in claimed) == (variant == "kubernetes-volume")
    user = pod(variant)["securityContext"]
    assert instructions("USER") == [f"{user['runAsUser']}:{user['runAsGroup']}"]


@each_variant
def test_a_pod_has_time_to_drain(variant):
    grace = float(settings(variant)["OUTLAST_GRACE"])
    assert pod(variant)["terminationGracePeriodSeconds"] >= grace + RELEASE_SECONDS


@each_compose_service
def test_a_compose_service_has_time_to_drain(service):
    found = compose_services()[service]
    grace = float(found["environment"]["OUTLAST_GRACE"])
    minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", found["stop_grace_period"]).groups(0)
    assert 60 * int(minutes) + int(seconds) >= grace + RELEASE_SECONDS


@each_variant
def test_probes_scrapes_and_clients_use_the_commands_port(variant):
    port = flag(container(variant)["args"], "--port")
    named = {entry["name"]: str(entry["containerPort"]) for entry in container(variant)["ports"]}
    assert {named[probe["port"]] for probe in probes(variant)} == {port}
    if variant == E2B:
        (served,) = manifests(variant)["Service"]["spec"]["ports"]
        assert named[served["targetPort"]] == port
    else:
        assert annotations(variant)["prometheus.io/port"] == port


@each_compose_service
def test_the_image_and_compose_agree_on_the_port(service):
    port = flag(compose_services()[service].get("command") or image_command(), "--port")
    assert compose_probe(service)[0] == port
    assert port in instructions("EXPOSE")[0].split()


def test_compose_publishes_only_the_sandbox_service_and_only_on_request():
    assert not any("ports" in service for service in compose_services(profiles="").values())
    (published,) = compose_services()["e2b"]["ports"]
    assert published["host_ip"] == "127.0.0.1"
    assert str(published["target"]) == compose_probe("e2b")[0]


@each_variant_of_workers
def test_the_sandbox_service_shares_no_object_or_label_with_the_workers(variant):
    def names(found):
        return {(kind, document["metadata"]["name"]) for kind, document in found.items()}

    assert not names(manifests(E2B)) & names(manifests(variant))
    assert workload(E2B)["spec"]["selector"] != workload(variant)["spec"]["selector"]
    assert "ScaledObject" not in manifests(E2B)


def test_sandbox_servers_give_each_other_their_pods_addresses():
    address = {"name": "OUTLAST_OWN_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    assert address in container(E2B)["env"]


def test_the_image_installs_what_sandboxes_and_the_sandbox_service_need():
    (apt,) = (line.split() for line in instructions("RUN") if "apt-get install" in line)
    needed = {PACKAGES[name].debian for name in ("bubblewrap", "gvisor", "skopeo", "umoci")}
    assert needed | {"bzip2", "xz-utils"} <= set(apt)  # tar runs those two as programs.
    (uv,) = (line.split() for line in instructions("RUN") if line.startswith("uv sync"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "connectrpc" in str(project["optional-dependencies"][flag(uv, "--extra")])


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
    command = image_command() if source == "image" else container("kubernetes")["args"]
    paths = [compose_probe("worker")[1], *(probe["path"] for probe in probes("kubernetes"))]
    local = LocalContainer(tmp_path, settings("kubernetes"))

    def status():
        return json.loads(local.outlast("show", "a", "--json"))["status"]

    run = ["run", "app.py:count", "--id", "a", "--input", '{"to": 1}']
    local.outlast(*run, "--detach")
    with local.running(command, paths):
        wait_until(lambda: status() == "done", "the example to finish")
        _, metrics = local.get(annotations("kubernetes")["prometheus.io/path"])
    assert local.outlast(*run) == "1\n"
    queried = set(re.findall(r"outlast_\w+", trigger("kubernetes")["query"]))
    assert queried
    assert queried <= set(re.findall(r"^# TYPE (\w+) gauge", metrics, re.MULTILINE))


def test_compose_and_kubernetes_start_the_same_sandbox_service():
    service = compose_services()["e2b"]
    assert service["command"] == container(E2B)["args"]
    assert service["environment"]["OUTLAST_SANDBOX"] == settings(E2B)["OUTLAST_SANDBOX"]


def test_the_sandbox_services_command_serves_the_sdk(tmp_path, monkeypatch):
    require(settings(E2B)["OUTLAST_SANDBOX"])
    name = flag(container(E2B)["args"], "--template").partition("=")[0]
    template = f"{name}={make_tiny_root(tmp_path / 'root')}"
    command = with_flag(container(E2B)["args"], "--template", template)
    paths = [compose_probe("e2b")[1], *(probe["path"] for probe in probes(E2B))]
    local = LocalContainer(tmp_path, settings(E2B) | {"OUTLAST_TOKEN": KEY})
    # Every address that the SDK has is set, so that none is left at E2B's own.
    urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), local.url)
    for variable, value in (urls | {"E2B_API_KEY": KEY, "E2B_DOMAIN": "localhost"}).items():
        monkeypatch.setenv(variable, value)

    with local.running(command, paths):
        sandbox = e2b.Sandbox.create()
        assert sandbox.commands.run("echo hello").stdout == "hello\n"
