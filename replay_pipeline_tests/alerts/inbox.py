"""A server on loopback that takes what Apprise's json:// sends."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "hook-s3cr3t"
ALERTS = '[alerts]\nurls = ["${TEST_ALERT_URL}"]\n'


class Inbox:
    """It answers with `status`, or not at all if that is None."""

    def __init__(self):
        self.status = 200
        self.url = None
        self._messages = []

    def take(self):
        """The messages since the last call, by title."""
        messages, self._messages = self._messages, []
        found = {each["title"]: each["message"] for each in messages}
        assert len(found) == len(messages), messages
        return found

    @contextmanager
    def running(self):
        inbox, closing = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if inbox.status is None:
                    closing.wait()
                    return
                if inbox.status == 200:
                    inbox._messages.append(message)
                self.send_response(inbox.status)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield self
            finally:
                closing.set()
                server.shutdown()
