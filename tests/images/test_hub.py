"""Fetching a network by name, from a stand-in for the hub on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from safetensors.numpy import load_file

from distclass.images.extractors.vit import Dinov2Extractor, Siglip2Extractor
from distclass.images.hub import _reporting_to
from tests.images.networks import loaded, tiny_dinov2, tiny_siglip

# The hub's library reads its variables on import, so it gets a process of its own.
FETCH = """
import contextlib, json, sys
from distclass import DistclassError, messages
from distclass.images.extractors import get_extractor

@contextlib.contextmanager
def display(description, total):
    steps = []
    yield steps.append
    result["progress"] = [description, total, sum(steps)]

results = {}
for name in sys.argv[1:]:
    result = results[name] = {}
    with messages.showing_progress(display), messages.quietly(name.endswith("quiet")):
        try:
            extractor = get_extractor("siglip2" if "sig" in name else "dinov2", {"model": name})
            extractor.fetch()
            result["digest"] = extractor.network.digest
        except DistclassError as error:
            result["error"] = str(error)
print(json.dumps(results))
"""
REFUSALS = {"unknown": (401, "RepoNotFound"), "gated": (403, "GatedRepo"), "down": (503, "")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        name, file = self.path.split("/")[2], self.server.folder / self.path.rpartition("/")[2]
        exists = file.is_file() and (name, file.suffix) != ("pickled", ".safetensors")
        status, code = REFUSALS.get(name, (200, "") if exists else (404, "EntryNotFound"))
        body = file.read_bytes() if status == 200 else b""
        if body and "whole" not in name and (wanted := self.headers["Range"]):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests = tiny_dinov2(tmp_path / "tiny"), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(port, home, *names):
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
    variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", FETCH, *names]
    done = subprocess.run(
        command, env=variables | {"HF_HUB_ETAG_TIMEOUT": "2"}, capture_output=True, timeout=100
    )
    assert done.stderr == b""
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_download_shows_progress_unless_quiet_and_is_then_found_without_the_hub(hub, tmp_path):
    digest = loaded(Dinov2Extractor(model=hub.folder)).network.digest
    size = (hub.folder / "model.safetensors").stat().st_size
    assert fetch(hub.server_port, tmp_path, "lab/tiny", "lab/quiet") == {
        "lab/tiny": {"digest": digest, "progress": ["Downloading lab/tiny (0 MB)", size, size]},
        "lab/quiet": {"digest": digest},
    }
    hub.requests.clear()
    assert fetch(hub.server_port, tmp_path, "lab/tiny") == {"lab/tiny": {"digest": digest}}
    assert hub.requests == []


@pytest.mark.slow
def test_only_the_vision_tower_is_downloaded_if_the_hub_serves_ranges(hub, tmp_path):
    hub.folder = tiny_siglip(tmp_path / "towers")
    digest = loaded(Siglip2Extractor(model=hub.folder)).network.digest
    weights = load_file(file := hub.folder / "model.safetensors")
    tower = sum(values.nbytes for name, values in weights.items() if name.startswith("vision"))
    sizes = {"lab/sig": tower, "lab/sig-whole": file.stat().st_size}
    assert fetch(hub.server_port, tmp_path, *sizes) == {
        name: {"digest": digest, "progress": [f"Downloading {name} (0 MB)", size, size]}
        for name, size in sizes.items()
    }
    hub.requests.clear()
    assert fetch(hub.server_port, tmp_path, *sizes) == {name: {"digest": digest} for name in sizes}
    assert hub.requests == []


def test_each_refusal_says_what_to_do(hub, tmp_path):
    advice = {
        "lab/unknown": "neither a folder nor a network that the hub knows. Check the spelling",
        "lab/gated": "Accept its terms",
        "lab/down": "`hf download lab/down --local-dir FOLDER`",
        "lab/pickled": "save_pretrained",
    }
    results = fetch(hub.server_port, tmp_path, *advice)
    for name, words in advice.items():
        assert words in results[name]["error"]
    assert sum("/down/" in path for path in hub.requests) == 1


@pytest.mark.parametrize("is_silent", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_an_unreachable_hub_is_given_up(is_silent, tmp_path):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_silent:
            port.listen()
        error = fetch(port.getsockname()[1], tmp_path, "lab/tiny")["lab/tiny"]["error"]
    assert "cannot be fetched from the hub" in error
    assert ("timed out" if is_silent else "refused") in error


def test_two_bars_of_one_download_count_its_bytes_once():
    steps = []
    bar = _reporting_to(steps.append)
    with bar(total=10) as received, bar(total=10) as written:
        for which, count in (received, 6), (written, 4), (received, 1), (written, 6):
            which.update(count)
            which.set_postfix_str("1 B/s", refresh=False)
    assert steps == [6, 0, 1, 3]
