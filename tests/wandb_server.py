"""A stand-in for W&B's service, on loopback."""

import gzip
import json
import os
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server.received.append(body)
        if server.fault == "drops requests" and body:
            server.stopped.wait()
        elif server.fault == "denies":
            self.send_error(401)
        elif server.fault == "is silent" or (server.fault == "goes silent" and server.runs):
            server.stopped.wait()
        elif server.fault == "fails":
            self.send_error(503)
        elif server.fault != "hangs up":
            self.answer(json.loads(body) if self.path == "/graphql" else {}, body)

    do_POST = do_PUT = do_GET

    def answer(self, request, body):
        viewer = {"id": "1", "entity": "someone", "username": "someone", "flags": "{}"}
        data = {"viewer": viewer, "serverInfo": {"features": []}, "model": {"bucket": None}}
        if "upsertBucket" in request.get("query", ""):
            name = request["variables"].get("name") or self.server.runs[-1]
            project = {"id": "1", "name": "uqdiff", "entity": {"id": "1", "name": "someone"}}
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            data = {"upsertBucket": {"bucket": bucket, "inserted": True}}
            self.server.runs.append(name)
        elif "createRunFiles" in request.get("query", ""):
            files = [{"name": name, "uploadUrl": self.server.url} for name in request["variables"]["files"]]
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        elif self.path.endswith("file_stream"):
            self.server.streamed += body
        payload = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)


@contextmanager
def wandb_server(fault=None):
    """Without a `fault` it works. "goes silent" does so once a run is open."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.fault, server.runs, server.streamed, server.stopped = fault, [], b"", threading.Event()
    server.received = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1] if fault == "refuses" else server.server_port
        server.url = f"http://127.0.0.1:{port}"
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
            server.server_close()


def logged_in_to(server):
    environment = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40, "NO_PROXY": "127.0.0.1"}
    return {name: value for name, value in os.environ.items() if name != "WANDB_MODE"} | environment
