"""A second language server, as a user's Python server would be: it gives hints too.

Each line that starts with `q = ` gets one, a little late.
"""

import json
import sys
import time

lines = []
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    method, params, result = message.get("method"), message.get("params"), None
    if method == "initialize":
        result = {"capabilities": {"textDocumentSync": 1, "inlayHintProvider": True}}
    elif method == "textDocument/didOpen":
        lines = params["textDocument"]["text"].split("\n")
    elif method == "textDocument/didChange":
        lines = params["contentChanges"][-1]["text"].split("\n")
    elif method == "textDocument/inlayHint":
        time.sleep(0.2)
        result = [
            {
                "position": {"line": row, "character": line.index("q") + 1},
                "label": ": Array",
            }
            for row, line in enumerate(lines)
            if line.lstrip().startswith("q = ")
        ]
    elif method == "exit":
        break
    if method and "id" in message:
        body = json.dumps(
            {"jsonrpc": "2.0", "id": message["id"], "result": result}
        ).encode()
        sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        sys.stdout.buffer.flush()
