"""Stands between runners and services: it spreads the requests, loses replies to order, and keeps a ledger."""

import json
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

import httpx

Place = tuple[int, int, int]  # job, attempt, and the trial's number


class Relay(ThreadingHTTPServer):
    def __init__(self, service_urls: Sequence[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.acknowledged: dict[Place, dict[str, Any]] = {}
        self.refused: set[tuple[int, int]] = set()  # attempts that were told that their lease had gone
        self.to_lose: Counter[str] = Counter()  # by the last word of the path
        self.lost: Counter[str] = Counter()
        self.statuses: Counter[int] = Counter()
        self.lock = threading.Lock()
        self._urls, self._turns = service_urls, count()
        self._http = httpx.Client(trust_env=False, timeout=90)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def forward(self, path: str, headers: dict[str, str], body: bytes) -> httpx.Response | None:
        """None if the runner is to get no answer."""
        try:
            reply = self._http.post(
                self._urls[next(self._turns) % len(self._urls)] + path, headers=headers, content=body
            )
        except httpx.RequestError:
            return None
        *_, job, route = path.split("/")
        message = json.loads(body)
        with self.lock:
            self.statuses[reply.status_code] += 1
            if route != "claims" and reply.status_code == 409:
                self.refused.add((int(job), message["attempt"]))
            if route != "claims" and reply.is_success:
                for number, trial in enumerate(message["trials"], message["first"]):
                    self.acknowledged[int(job), message["attempt"], number] = trial
            mattered = reply.status_code == 200 or route == "finish" or message.get("trials")
            if reply.is_success and mattered and self.lost[route] < self.to_lose[route]:
                self.lost[route] += 1
                return None
        return reply


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        if len(body) == length and (reply := self.server.forward(self.path, headers, body)):
            with suppress(ConnectionError):  # the runner has been killed meanwhile
                self.send_response_only(reply.status_code)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.content)
