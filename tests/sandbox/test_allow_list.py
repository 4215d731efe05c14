"""These look up no name and open no connection."""

import socket

import pytest

from outlast.sandbox.allow_list import AllowList, NotAllowed, checked_network
from outlast.state.errors import UsageError

PUBLIC = "93.184.215.14"
PRIVATE = """127.0.0.1 10.1.2.3 192.168.0.1 169.254.0.9 100.64.0.1 0.0.0.0 224.0.0.1
::1 fe80::1 fd00::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::"""


@pytest.fixture
def names(monkeypatch):
    """What each name leads to. It notes which were asked for."""
    table = {}

    def look_up(host, port, type):
        return [(0, 0, 0, "", (address, port)) for address in table.setdefault(host, [PUBLIC])]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return table


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("PyPI.org.", ["pypi.org:443", "PYPI.org.:80"], ["a.pypi.org:443", "pypi.org.test:443"]),
        ("*.a.test", ["b.a.test:1", "c.b.a.test:2"], ["a.test:1", "ba.test:1"]),
        ("a.test:8080", ["a.test:8080"], ["a.test:80"]),
        ("bücher.test", ["xn--bcher-kva.test:80"], ["bucher.test:80"]),
        ("192.0.2.7:81", ["192.0.2.7:81"], ["192.0.2.7:80", "192.0.2.8:81"]),
        ("192.0.2.0/24", ["192.0.2.9:5"], ["192.0.3.9:5", "a.test:5"]),
        ("[2001:db8::1]:81", ["2001:db8:0::1:81"], ["2001:db8::1:80"]),
        ("2001:db8::1", ["2001:db8::1:80"], ["2001:db8::2:80"]),
        ("*:443", ["a.test:443"], ["a.test:80"]),
    ],
)
def test_an_entry_allows_only_what_it_names(names, entry, allowed, refused):
    for place in refused:
        host, _, port = place.rpartition(":")
        with pytest.raises(NotAllowed, match="not among"):
            AllowList([entry]).addresses(host, int(port))
    assert not names
    for place in allowed:
        host, _, port = place.rpartition(":")
        assert AllowList([entry]).addresses(host, int(port)) == [PUBLIC]


@pytest.mark.parametrize("private", PRIVATE.split())
def test_only_a_name_in_full_may_lead_to_a_private_address(names, private):
    names |= {"inside.test": [private], "both.test": [private, PUBLIC]}

    with pytest.raises(NotAllowed, match="private"):
        AllowList(["*", "*.test"]).addresses("inside.test", 80)
    assert AllowList(["*"]).addresses("both.test", 80) == [PUBLIC]
    assert AllowList(["*", "inside.test"]).addresses("inside.test", 80) == [private]


@pytest.mark.parametrize(
    "network",
    [
        "pypi.org",
        ["https://pypi.org"],
        ["a.test/x"],
        [""],
        ["a b"],
        ["a*.test"],
        ["a:0"],
        ["a:99999"],
        [7],
    ],
    ids=str,
)
def test_what_is_not_a_list_of_hosts_is_refused_with_an_example(network):
    with pytest.raises(UsageError, match=r"pypi\.org"):
        checked_network(network)


def test_the_order_of_a_list_is_no_part_of_a_calls_identity():
    assert checked_network(("b", "a", "b")) == checked_network(["a", "b"]) == ["a", "b"]
    assert checked_network([]) is False
