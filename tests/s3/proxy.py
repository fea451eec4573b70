"""A proxy on loopback in front of the test server, which fails the requests that it is told to."""

import http.client
import math
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

STATUS = {
    "SlowDown": 503,
    "InternalError": 500,
    "AccessDenied": 403,
    "ExpiredToken": 400,
    "InvalidObjectState": 403,
    "NoSuchKey": 404,
    "InvalidRequest": 400,
}


@dataclass
class Rule:
    pattern: str
    # A code in STATUS; "reset"; "cut", halfway through the answer; "ignored"; bytes to answer; or a function to call
    fault: object
    left: float
    met: int = 0


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.url = endpoint.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.rules, self.requests, self._lock = [], [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()

    def fail(self, pattern, fault="SlowDown", times=math.inf):
        """The pattern is sought in lines such as "GET /bucket/key". A server-side copy's method is COPY."""
        self.rules.append(Rule(pattern, fault, times))
        return self.rules[-1]

    def heal(self):
        self.rules.clear()
        self.requests.clear()

    def fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            for rule in self.rules:
                if rule.left and re.search(rule.pattern, request):
                    rule.left, rule.met = rule.left - 1, rule.met + 1
                    return rule.fault
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        method = "COPY" if "x-amz-copy-source" in self.headers else self.command
        fault = self.server.fault_for(f"{method} {unquote(self.path)}")
        if callable(fault):
            fault()
        self.close_connection = fault in ("reset", "cut")
        if fault in STATUS:
            self.answer(
                STATUS[fault], f"<Error><Code>{fault}</Code><Message>As told.</Message></Error>".encode()
            )
        elif isinstance(fault, bytes):
            self.answer(200, fault)
        elif fault == "ignored":
            self.answer(200, b"<DeleteResult><Error><Key>k</Key><Code>SlowDown</Code></Error></DeleteResult>")
        elif fault != "reset":
            server = http.client.HTTPConnection(self.server.behind)
            try:
                headers = {name: value for name, value in self.headers.items() if name != "Expect"}
                server.request(self.command, self.path, body, headers)
                response = server.getresponse()
                self.answer(response.status, response.read(), response.getheaders(), fault == "cut")
            finally:
                server.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, content, headers=(), is_cut=False):
        self.send_response_only(status)
        for name, value in ({"Content-Length": str(len(content))} | dict(headers)).items():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if is_cut else content)
