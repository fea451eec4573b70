"""Another process's change, made between any two of our requests to the storage."""

from itertools import count

from distclass.store import location
from distclass.store.faults import retried
from distclass.store.location import Location


def at_every_moment(monkeypatch, folder, look, change, prepare=lambda root: None):
    """Give the answers of `look` when `change` comes before its first request, before its second, ... and never."""
    answers, is_changed = [], True
    while is_changed:
        root, requests = Location.of(folder / str(len(answers))), count()

        def request(*arguments, root=root, requests=requests):
            if next(requests) == len(answers):
                change(root)
            return retried(*arguments)

        prepare(root)
        with monkeypatch.context() as patched:
            patched.setattr(location, "retried", request)
            answer = look(root)
        is_changed = next(requests) > len(answers)
        answers.append(answer)
    return answers
