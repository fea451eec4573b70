"""Stand-ins for containers: network namespaces on a bridge of their own, with no route to anything else."""

import os
import shlex
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from stat import S_IXOTH

from tests.compute.nodes import kill_tree
from tests.deploy.files import (
    PATH,
    REPOSITORY,
    dockerfile,
    image_environment,
    output_of,
    run,
    tool,
    unavailable,
)


class Hosts(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.addresses = folder, {}
        self._prefix = f"distclass-{uuid.uuid4().hex[:8]}"

    def add_bridge(self):
        if run(tool("ip"), "netns", "add", self._namespace("bridge")).returncode:
            unavailable("network namespaces cannot be made: that takes root")
        self.callback(output_of, "ip", "netns", "delete", self._namespace("bridge"))
        self._ip("bridge", "link add hub up type bridge")

    def add(self, host):
        self.addresses[host] = f"10.87.0.{len(self.addresses) + 2}"
        port = f"port{len(self.addresses)}"
        output_of("ip", "netns", "add", self._namespace(host))
        self.callback(output_of, "ip", "netns", "delete", self._namespace(host))
        self._ip("bridge", f"link add {port} type veth peer name eth0 netns {self._namespace(host)}")
        self._ip("bridge", f"link set {port} master hub up")
        self._ip(host, f"address add {self.addresses[host]}/24 dev eth0")
        for device in ("eth0", "lo"):
            self._ip(host, f"link set {device} up")
        names = "".join(f"{address} {name}\n" for name, address in self.addresses.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")

    def volume(self, name, user):
        """Like a new named volume, it belongs to the image's user."""
        path = self.folder / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        os.chown(path, *map(int, user.split(":")))
        return path

    def start(self, host, service):
        with open(self.folder / f"{host}.log", "a") as log:
            process = subprocess.Popen(self._inside(host, service), stdout=log, stderr=log)
        self.callback(kill_tree, process)
        return process

    def run(self, host, service):
        return run(*self._inside(host, service))

    def listening(self, host):
        """Its listening addresses, as HOST:PORT."""
        table = output_of("ip", "netns", "exec", self._namespace(host), "ss", "-Hltn")
        return [line.split()[3] for line in table.splitlines()]

    def _inside(self, host, service):
        """`ip netns exec` also gives the command mounts of its own, in which the image's folders are laid out."""
        uid, gid = service["user"].split(":")
        [[workdir]] = dockerfile("WORKDIR")
        environment = [f"{name}={value}" for name, value in service.get("environment", {}).items()]
        become = [tool("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
        command = [
            *become,
            "env",
            "-i",
            f"PATH={PATH}",
            *(f"{name}={value}" for name, value in image_environment().items()),
            *environment,
        ]
        steps = [*self._layout(host, service), ["cd", workdir], ["exec", *command, *service["command"]]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["ip", "netns", "exec", self._namespace(host), "sh", "-c", script]

    def _layout(self, host, service):
        yield "mount", "--bind", self.folder / "hosts", "/etc/hosts"
        yield "mount", "-t", "tmpfs", "-o", "mode=755", "image", "/srv"
        yield "mkdir", "/srv/data", "/srv/keys"
        for *sources, target in dockerfile("COPY"):
            if target.startswith("/srv/"):
                yield "install", "-D", "-t", target, *(REPOSITORY / source for source in sources)
        for volume in service["volumes"]:
            options = "bind,ro" if volume.get("read_only") else "bind"
            yield "mount", "-o", options, self.volume(volume["source"], service["user"]), volume["target"]
        yield from _installation_in_reach(self.volume(f"tmp-{host}", service["user"]))

    def _namespace(self, host):
        return f"{self._prefix}-{host}"

    def _ip(self, host, words):
        output_of("ip", "-n", self._namespace(host), *words.split())


def _installation_in_reach(own_tmp):
    """Python or the package may lie in /tmp, or in a private folder. An image would have them in the open."""
    parts = sorted({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), REPOSITORY})
    for number, part in enumerate(parts):
        yield "mount", "--mkdir", "--bind", part, f"/srv/.installation/{number}"
    yield "mount", "--bind", own_tmp, "/tmp"
    private = {parent for part in parts for parent in part.parents if not parent.stat().st_mode & S_IXOTH}
    for folder in sorted(private):
        yield "mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "empty", folder
    for number, part in enumerate(parts):
        yield "mount", "--mkdir", "--bind", f"/srv/.installation/{number}", part
