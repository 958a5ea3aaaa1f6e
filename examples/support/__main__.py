"""The shop's web site and its worker: `python -m examples.support`.

The site signs a customer in, and forgets one. Their messages go from the browser straight to ripieno.
"""

import argparse
import contextlib
import json
import os
import secrets
import subprocess
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from examples.support.shop import ORDERS, worker
from ripieno import Client, NotFound, RipienoError

HERE = Path(__file__).resolve().parent
ESBUILD = HERE.parents[1] / "clients/dashboard/node_modules/.bin/esbuild"
ADDRESS = os.environ.get("RIPIENO_SERVER", "127.0.0.1:7717")

client = Client(ADDRESS)
# In place of the shop's own sign-in, each customer gets a link with a secret.
sessions = {secrets.token_urlsafe(): name for name in sorted({order.customer for order in ORDERS.values()})}
pages = {
    "/": ("text/html", (HERE / "index.html").read_bytes()),
    "/chat.js": (
        "text/javascript",
        subprocess.check_output([ESBUILD, "--bundle", "--format=esm", HERE / "chat.js"]),
    ),
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path in pages:
            self.send(*pages[self.path])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        customer = sessions.get(self.headers.get("authorization", "").removeprefix("Bearer "))
        try:
            if customer is None:
                self.send_error(HTTPStatus.UNAUTHORIZED)
            elif self.path == "/token":
                made = client.conversation_token(f"chat-{customer}", "support", user=customer)
                self.send("application/json", json.dumps({"address": ADDRESS, "key": made.token}).encode())
            elif self.path == "/forget":
                with contextlib.suppress(NotFound):
                    client.erase_user(customer)
                self.send("application/json", b"{}")
            else:
                self.send_error(HTTPStatus.NOT_FOUND)
        except RipienoError as error:
            self.log_error("%s", error.code)
            self.send_error(HTTPStatus.BAD_GATEWAY)

    def send(self, media_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("content-type", f"{media_type}; charset=utf-8")
        self.send_header("cache-control", "no-store")
        self.end_headers()
        self.wfile.write(body)


parser = argparse.ArgumentParser(prog="python -m examples.support")
parser.add_argument("--port", type=int, default=8000, help="the site's; `allowed_origins` must name it")
site = ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Site)

client.put_plan(HERE / "support.yaml")
client.set_budget("user:*", usd=0.50, per="day")

threading.Thread(target=site.serve_forever, daemon=True).start()
for secret, name in sessions.items():
    print(f"{name}: http://127.0.0.1:{site.server_port}/#{secret}", flush=True)
worker.run()
