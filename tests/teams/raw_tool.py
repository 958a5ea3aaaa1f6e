"""An MCP server whose one tool, `say`, puts its argument `text` into its response as it is.

With a port it serves HTTP, in events at `/events` and in plain JSON elsewhere. Otherwise it serves stdio.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def respond(request):
    if "id" not in request:
        return None
    if request["method"] == "tools/call":
        text = request["params"]["arguments"]["text"]
    elif request["method"] == "initialize":
        about = {"name": "raw", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        text = f'"result": {json.dumps(hello)}'
    else:
        text = '"result": {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]}'
    return f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, {text}}}'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        response = respond(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        in_events = self.path == "/events"
        self.send_response(200 if response else 202)
        self.send_header("content-type", "text/event-stream" if in_events else "application/json")
        self.end_headers()
        if response:
            self.wfile.write((f"data: {response}\n\n" if in_events else response).encode())


if sys.argv[1:]:
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print("listening", flush=True)
    server.serve_forever()
for line in sys.stdin:
    if response := respond(json.loads(line)):
        print(response, flush=True)
