"""SeaweedFS on loopback, behind a relay that delays every request."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DELAY_SECONDS = 0.05
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret"}


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def slow_s3() -> Iterator[str]:
    script = Path(__file__).parent.parent / "server"
    with subprocess.Popen([script, "seaweedfs"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as store:
        assert store.stdout
        port = int(store.stdout.readline())

        class Relay(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                time.sleep(DELAY_SECONDS)
                connection = HTTPConnection("127.0.0.1", port)
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                content = reply.read()
                self.send_response_only(reply.status)
                headers = {name.lower(): value for name, value in reply.getheaders() if name.lower() != "transfer-encoding"}
                for name, value in ({"content-length": str(len(content))} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_HEAD = do_PUT = do_DELETE = relay

        with Server(("127.0.0.1", 0), Relay) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
