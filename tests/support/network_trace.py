"""Run a program where only loopback exists, and read from strace which addresses it tried."""

import re
import subprocess
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

from support.programs import program, unavailable

# `ip` lies in an sbin folder, which is not on every user's PATH.
_ISOLATE = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
# No payload is printed (-s 0), so none can pass for an address. -v still prints each message of a batch.
_TRACE = "strace -f --seccomp-bpf -qq -v -s 0 -e signal=none -e trace=connect,bind,sendto,sendmsg,sendmmsg"

_CALL = re.compile(r"\d+ +(?:<\.\.\. )?(\w+)")
_ADDRESS = re.compile(r"\{sa_family=(\w+)([^}]*)")
_PORT_AND_HOST = re.compile(r'_port=htons\((\d+)\).*?"([^"]+)"')
# Netlink talks to the kernel, and a connect to AF_UNSPEC undoes a connect.
_NO_NETWORK = ("AF_UNIX", "AF_NETLINK", "AF_UNSPEC")
_DNS_PORT = 53


@dataclass(frozen=True)
class Attempt:
    call: str
    family: str
    host: str | None = None
    port: int | None = None

    @property
    def stays_local(self):
        if self.host is None:
            return self.family in _NO_NETWORK
        address = ip_address(self.host)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        # A resolver on loopback would pass the question on.
        return address.is_loopback and self.port != _DNS_PORT


def attempts(trace):
    found = []
    for line in trace.splitlines():
        for family, rest in _ADDRESS.findall(line):
            place = _PORT_AND_HOST.search(rest)
            found.append(Attempt(_CALL.match(line)[1], family, *((place[2], int(place[1])) if place else ())))
    return found


def isolated(trace_file):
    """What to put before a command to trace it in a network namespace of its own."""
    for name in ("unshare", "strace"):
        program(name)
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", _ISOLATE, "sh", *_TRACE.split(), "-o", trace_file]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode:
        unavailable(f"no traced network namespace can be made: {trial.stderr.strip()}")
    return prefix
