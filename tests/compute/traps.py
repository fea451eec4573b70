"""Makes a fault land in the middle of a job, however fast or slow the machine is."""

import os
import signal
from contextlib import contextmanager

from dask.utils import key_split
from distributed import WorkerPlugin


class Trap(WorkerPlugin):
    """Each victim in turn signals itself as it starts a task, once it has finished `after` of them."""

    name = "trap"

    def __init__(self, folder, victims, signal_number, task="", after=1):
        self.folder, self.victims, self.signal_number = folder, victims, signal_number
        self.task, self.after = task, after

    def setup(self, worker):
        self.worker_name, self.started = worker.name, 0

    def transition(self, key, start, finish, **_):
        if finish != "executing" or not key_split(key).startswith(self.task) or not self._is_next():
            return
        self.started += 1
        if self.started > self.after:
            (self.folder / self.worker_name).symlink_to(str(os.getpid()))  # appears whole
            os.kill(os.getpid(), self.signal_number)

    def sprung(self):
        """The process ids of the victims so far, by name."""
        return {entry.name: int(os.readlink(entry)) for entry in self.folder.iterdir()}

    def _is_next(self):
        return [name for name in self.victims if name not in self.sprung()][:1] == [self.worker_name]


@contextmanager
def killing(nodes, folder, victims, **when):
    with _set(nodes, Trap(folder, victims, signal.SIGKILL, **when)) as trap:
        yield trap


@contextmanager
def freezing(nodes, folder, victim, **when):
    """The frozen worker holds a task, so the job cannot end. The worker goes on when the block is left."""
    with _set(nodes, Trap(folder, [victim], signal.SIGSTOP, **when)) as trap:
        try:
            yield trap
        finally:
            for pid in trap.sprung().values():
                os.kill(pid, signal.SIGCONT)


@contextmanager
def _set(nodes, trap):
    trap.folder.mkdir()
    nodes.client.register_plugin(trap)
    yield trap
    if nodes.scheduler.poll() is None:
        nodes.client.unregister_worker_plugin(trap.name)
