"""Receives Strandline's webhook, verifies each request, and prints its events.

WEBHOOK_SECRET=whsec_... python3 receiver.py PORT
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

WEBHOOK = Webhook(os.environ["WEBHOOK_SECRET"])


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            batch = WEBHOOK.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_response(401)
        else:
            # Store all of the events or none, and only then answer.
            for event in batch["events"]:
                print(
                    event["op"],
                    event["source"]["table"],
                    json.dumps(event["key"]),
                    flush=True,
                )
            self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
