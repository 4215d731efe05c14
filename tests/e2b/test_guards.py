import httpx
import pytest
from e2b import AuthenticationException, FileNotFoundException, Sandbox

from tests.e2b.conftest import KEY
from tests.sandbox.test_proxy import echo_server

GET = r"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; "
GET += r"printf 'GET http://{}/ HTTP/1.0\n\n' >&3; cat <&3"


def test_control_needs_the_key(server, sandbox):
    for key in "e2b_00", server.read_token, sandbox.traffic_access_token:
        with pytest.raises(AuthenticationException):
            Sandbox.kill(sandbox.sandbox_id, api_key=key)

    assert httpx.get(f"{server.url}/v2/sandboxes").status_code == 401
    assert sandbox.is_running()


@pytest.mark.parametrize(
    ("path", "port"), [("/files?path=/bin/ls", 49983), ("/contexts", 49999), ("/", 80)]
)
def test_a_token_opens_only_its_own_sandbox(server, sandbox, path, port):
    for token in "", KEY, Sandbox.create().traffic_access_token:
        assert server.request(sandbox, "GET", path, port, token).status_code == 401
    bearer = {"Authorization": f"Bearer {sandbox.traffic_access_token}"}
    assert httpx.get(f"{server.url}/v1/runs", headers=bearer).status_code == 401


def test_no_path_or_link_leads_outside(sandbox, tmp_path):
    (secret := tmp_path / "secret").write_text("the host's")
    sandbox.commands.run(f"ln -s {secret} link; ln -s {tmp_path} directory")

    for path in str(secret), f"../../../..{secret}", "link", "directory/secret":
        with pytest.raises(FileNotFoundException):
            sandbox.files.read(path)
    sandbox.files.write(str(secret), "the sandbox's")
    sandbox.files.write("link", "the sandbox's again")
    sandbox.files.remove("directory/secret")
    assert secret.read_text() == "the host's"


def test_the_network_is_never_the_hosts_and_a_list_narrows_it(server):
    def fetch(sandbox):
        return sandbox.commands.run(GET.format(allowed.at)).stdout.split()[1]

    with echo_server() as allowed:
        listing = Sandbox.create(network={"allow_out": [allowed.at], "deny_out": ["0.0.0.0/0"]})
        offline = Sandbox.create(allow_internet_access=False)
        assert [*map(fetch, (listing, Sandbox.create(), offline))] == ["200", "403", "403"]

        listing.update_network({"deny_out": ["0.0.0.0/0"]})
        assert [*map(fetch, (listing, *listing.fork()))] == ["403", "403"]
    assert allowed.requests == ["/"]
