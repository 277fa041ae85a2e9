"""A name server on loopback that never answers, and the means to make it Envoy's only one."""

import asyncio
import contextlib
import subprocess

_UNSHARE = ("unshare", "--map-root-user", "--mount")
_MOUNT = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'


class SilentNameServer(asyncio.DatagramProtocol):
    """`wrapper` goes before a command, which then has a resolv.conf that names only this server."""

    def __init__(self, wrapper):
        self.wrapper = wrapper
        self.queries = 0

    def datagram_received(self, data, address):
        self.queries += 1


def _works(wrapper):
    try:
        return subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextlib.asynccontextmanager
async def silent_name_server(folder):
    """Gives None where a process cannot have mounts of its own."""
    config = folder / "resolv.conf"
    transport, server = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: SilentNameServer([*_UNSHARE, "sh", "-c", _MOUNT, config]), ("127.0.0.1", 0)
    )
    with contextlib.closing(transport):
        port = transport.get_extra_info("sockname")[1]
        config.write_text(f"nameserver [127.0.0.1]:{port}\nsearch silent.test\n")
        yield server if _works(server.wrapper) else None
