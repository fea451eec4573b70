"""Makes a fault or a delay land in the middle of a job, however fast or slow the machine is."""

import asyncio
import os
import signal
from collections import Counter
from contextlib import contextmanager

from dask.utils import key_split
from distributed import WorkerPlugin

from distclass.compute.graph import Graph
from tests.compute.nodes import soon


class Trap(WorkerPlugin):
    """A victim signals itself as it starts a task, once it has finished `after` since the last one fell.

    Dask may give one worker nearly every task. So the victims fall in any order, and a replacement
    stays out until all have fallen.
    """

    name = "trap"

    def __init__(self, folder, victims, signal_number, task="", after=1):
        self.folder, self.victims, self.signal_number = folder, victims, signal_number
        self.task, self.after = task, after

    async def setup(self, worker):
        self.worker_name, self.started = worker.name, Counter()
        while worker.name in self.sprung() and self._standing():
            await asyncio.sleep(0.05)

    def transition(self, key, start, finish, **_):
        if finish != "executing" or not key_split(key).startswith(self.task):
            return
        standing = self._standing()
        self.started[standing] += 1
        if self.worker_name in standing and self.started[standing] > self.after:
            (self.folder / self.worker_name).symlink_to(str(os.getpid()))  # appears whole
            os.kill(os.getpid(), self.signal_number)

    def sprung(self):
        """The process ids of the victims so far, by name."""
        return {entry.name: int(os.readlink(entry)) for entry in self.folder.iterdir()}

    def _standing(self):
        return frozenset(self.victims).difference(self.sprung())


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


def lengthen(monkeypatch, folder, task):
    """Each such task lasts 2 s more, until two workers have started one.

    Dask rightly leaves short tasks beside their inputs, wherever chance put those. Long ones it must spread.
    """
    add = Graph.add

    def add_long(graph, name, *call):
        return add(graph, name, _after_waiting, folder, *call) if name == task else add(graph, name, *call)

    folder.mkdir()
    monkeypatch.setattr(Graph, "add", add_long)


def _after_waiting(folder, function, *arguments):
    (folder / str(os.getpid())).touch()
    soon(lambda: len(os.listdir(folder)) >= 2, seconds=2)
    return function(*arguments)
