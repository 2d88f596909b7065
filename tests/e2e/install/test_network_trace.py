"""The trace would show an outside address. Those below are only text: nothing is sent to them."""

import subprocess
import sys

import pytest

from support.network_trace import Attempt, attempts, isolated

EVERY_CALL = """
import socket
assert [name for _, name in socket.if_nameindex()] == ["lo"]
sender, receiver = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
receiver.bind(("127.0.0.2", 4000))
sender.sendto(b"{sa_family=AF_PACKET}", ("127.0.0.2", 4000))
sender.sendmsg([b"x"], [], 0, ("127.0.0.2", 4000))
sender.connect(("127.0.0.2", 4000))
"""


def ipv4(host, port=443):
    return f'{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("{host}")}}'


def ipv6(host):
    address = f'inet_pton(AF_INET6, "{host}", &sin6_addr)'
    return f"{{sa_family=AF_INET6, sin6_port=htons(443), sin6_flowinfo=htonl(0), {address}, sin6_scope_id=0}}"


@pytest.mark.parametrize(
    ("line", "local"),
    [
        (f"connect(3, {ipv4('127.0.0.1')}, 16) = 0", [True]),
        (f"connect(3, {ipv6('::1')}, 28) = 0", [True]),
        (f"bind(3, {ipv6('::ffff:127.0.0.1')}, 28) = 0", [True]),
        ('connect(3, {sa_family=AF_UNIX, sun_path="/tmp/raylet"}, 110) = 0', [True]),
        (f"connect(3, {ipv4('192.0.2.1')}, 16) = -1 ENETUNREACH (Network is unreachable)", [False]),
        (f"connect(3, {ipv6('2001:db8::1')}, 28 <unfinished ...>", [False]),
        (f"connect(3, {ipv6('::ffff:192.0.2.1')}, 28) = 0", [False]),
        (f"connect(3, {ipv4('127.0.0.53', 53)}, 16) = 0", [False]),
        (f"bind(3, {ipv4('0.0.0.0')}, 16) = 0", [False]),
        (f"bind(3, {ipv6('::')}, 28) = 0", [False]),
        ("bind(3, {sa_family=AF_PACKET, sll_protocol=htons(ETH_P_ALL)}, 20) = 0", [False]),
        (f'sendto(3, ""..., 29, 0, {ipv4("192.0.2.1", 123)}, 16) = 29', [False]),
        (
            f"<... sendmmsg resumed>[{{msg_hdr={{msg_name={ipv4('127.0.0.1')}}}}}, "
            f"{{msg_hdr={{msg_name={ipv4('192.0.2.1')}}}}}], 2, 0) = 2",
            [True, False],
        ),
    ],
)
def test_only_loopback_and_unix_sockets_count_as_local(line, local):
    assert [attempt.stays_local for attempt in attempts(f"4711  {line}")] == local


def test_a_childs_calls_are_traced_in_a_namespace_with_only_loopback(tmp_path):
    trace = tmp_path / "trace"
    subprocess.run([*isolated(trace), "sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", EVERY_CALL], check=True)
    assert [attempt for attempt in attempts(trace.read_text()) if attempt.family not in ("AF_UNIX", "AF_NETLINK")] == [
        Attempt(call, "AF_INET", "127.0.0.2", 4000) for call in ("bind", "sendto", "sendmsg", "connect")
    ]
