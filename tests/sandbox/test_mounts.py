from pathlib import Path

import pytest

from outlast.sandbox import mounts
from tests.sandbox.conftest import isolated
from tests.workspace.bench import write


@isolated
def test_the_sandbox_shows_the_workspace_and_a_read_only_system(bench, machine):
    unseen = [bench.root / "store", machine.copy.path, Path(__file__)]
    command = f"pwd; ls -d {' '.join(map(str, unseen))}; for d in / /usr /etc /.outlast /tmp; do "
    result = machine.run(command + "touch $d/probe && echo $d; done")

    assert result.stdout.split() == ["/workspace", "/tmp"]


@isolated
def test_hidden_paths_stay_hidden_inside_a_system_directory(bench, machines, monkeypatch):
    system = bench.root / "system"
    write(system, {name: name for name in ("tool", "key", "store/packs/p", "home/.netrc")})
    monkeypatch.setattr(mounts, "SYSTEM", (*mounts.SYSTEM, str(system)))
    monkeypatch.setenv("HOME", str(system / "home"))
    machine = machines(hide=[system / name for name in ("key", "store", "store/packs", "absent")])

    assert machine.run(f"grep -rh . {system}").stdout == "tool\n"


@pytest.mark.parametrize(
    "links",
    [
        {"etc/resolv.conf": "../run/dns/conf"},
        {"etc/resolv.conf": "{}/var/run/dns/conf", "var/run": "../run"},
        {"etc/resolv.conf": "resolvconf/run/conf", "etc/resolvconf/run": "{}/run/dns"},
        {"etc/resolv.conf": "{}/run/link", "run/link": "../etc/own"},
    ],
    ids=["direct", "through var-run", "through a directory in etc", "out and back"],
)
def test_the_resolver_is_seen_wherever_its_links_lead(machine, tmp_path, monkeypatch, links):
    host = tmp_path / "host"
    write(host, {"run/dns/conf": "servers", "etc/own": "servers", "run/dns/private": "secret"})
    for name, target in links.items():
        (host / name).parent.mkdir(exist_ok=True)
        (host / name).symlink_to(target.format(host))
    monkeypatch.setattr(mounts, "SYSTEM", (*mounts.SYSTEM, f"{host}/etc"))
    monkeypatch.setattr(mounts, "RESOLVER_FILES", [f"{host}/etc/resolv.conf", f"{host}/none"])
    command = f"cat {host}/etc/resolv.conf {host}/run/dns/private"

    assert machine.run(command, network=True).stdout == "servers"
