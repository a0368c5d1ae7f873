"""A small Hub on loopback that serves local folders, for the real client to talk to."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def commit_of(branch):
    return hashlib.sha1(branch.encode()).hexdigest()


class StandInHub(ThreadingHTTPServer):
    """Serves `lab/model`, whose `branches` map names to folders. `lab/gated` is gated."""

    def __init__(self, branches, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.branches, self.home, self.requests = branches, home, []
        self.served = []  # (branch, file), for each download
        self.stalls = None  # the branch whose weights never arrive
        self.lists_revisions = True
        self.pushes = {}  # by branch: a mark that gives it a new commit
        self.failures = []  # statuses with which the API's next calls fail
        self.silent = False
        self.stalled, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def commit(self, branch):
        return commit_of(branch + self.pushes.get(branch, ""))

    def environment(self):
        endpoint = f"http://127.0.0.1:{self.server_port}"
        return os.environ | {
            "HF_ENDPOINT": endpoint,
            "HF_HOME": str(self.home),
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def python(self, code):
        """In a new process, since the client reads its endpoint once, on import."""
        ran = subprocess.run(
            [sys.executable, "-c", code], env=self.environment(), capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        parts = [unquote(part) for part in path.removeprefix("/api/models").split("/")[1:]]
        repo, (action, revision, file) = "/".join(parts[:2]), [*parts[2:], None, None, None][:3]
        branches = self.server.branches
        if self.server.silent:
            return self.server.closing.wait(200)
        if path.startswith("/api/models") and self.server.failures:
            return self._reply(self.server.failures.pop(), {})
        commit_of = self.server.commit
        if repo != "lab/model":
            return self._reply(
                401, {}, {"X-Error-Code": "GatedRepo" if repo == "lab/gated" else "RepoNotFound"}
            )
        if action == "refs" and not self.server.lists_revisions:
            return self._reply(403, {})
        if action == "refs":
            refs = [
                {"name": b, "ref": f"refs/heads/{b}", "targetCommit": commit_of(b)}
                for b in branches
            ]
            return self._reply(200, {"branches": refs, "converts": [], "tags": []})
        branch = next((b for b in branches if (revision or "main") in (b, commit_of(b))), None)
        if branch is None:
            return self._reply(404, {}, {"X-Error-Code": "RevisionNotFound"})
        files = {p.name: p.read_bytes() for p in branches[branch].iterdir()}
        oids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "tree":
            return self._reply(
                200,
                [{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files],
            )
        if action != "resolve":
            return self._reply(
                200,
                {
                    "id": repo,
                    "sha": commit_of(branch),
                    "siblings": [{"rfilename": n} for n in files],
                },
            )
        headers = {"X-Repo-Commit": commit_of(branch)}
        if file not in files:
            return self._reply(404, {}, headers | {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            self.server.served.append((branch, file))
            if (branch, file) == (self.server.stalls, "model.safetensors"):
                return self._trickle()
        return self._reply(200, files[file], headers | {"ETag": f'"{oids[file]}"'})

    def _trickle(self):
        self.send_response(200)
        self.end_headers()
        self.server.stalled.set()
        with suppress(OSError):
            while not self.server.closing.wait(0.1):
                self.wfile.write(b"\0")

    def _reply(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
