"""Records the network calls of a command in an isolated network namespace."""

import re
import subprocess
from ipaddress import ip_address

# A network namespace with only loopback: no packet can leave it.
UNSHARE_COMMAND = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
STRACE_COMMAND = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-e",
    "trace=bind,connect,sendto,sendmsg,sendmmsg",
]
NETWORK_CALL_PATTERN = re.compile(
    r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
)
DNS_PORT = 53


def can_isolate():
    try:
        return (
            subprocess.run(
                [*UNSHARE_COMMAND, *STRACE_COMMAND, "true"], capture_output=True
            ).returncode
            == 0
        )
    except FileNotFoundError:
        return False


def run_isolated(command, log_path, **options):
    """Return the output of `command`, and the set of its network calls as (name, address)."""
    traced_command = [*UNSHARE_COMMAND, *STRACE_COMMAND, "-o", log_path, *command]
    output = subprocess.check_output(traced_command, text=True, timeout=400, **options)
    calls = set()
    for call, port, text in NETWORK_CALL_PATTERN.findall(log_path.read_text()):
        assert int(port) != DNS_PORT, "a local resolver would forward this DNS query"
        calls.add((call, getattr(host := ip_address(text), "ipv4_mapped", None) or host))
    return output, calls
