"""A small language client. It fails on any message from the server left unread."""

import json
import queue
import subprocess
import threading

from support import BINARY, wait_for


class Client:
    def __init__(self, workspace, encoding="utf-16", **settings):
        self.settings = {"python": str(workspace.python), **settings}
        self.process = subprocess.Popen(
            [*workspace.inside, BINARY, "lsp"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=workspace.env,
        )
        self.messages, self.progress, self.shown = [], [], []
        self.diagnostics = {}
        self.refreshes = 0
        self._replies = queue.Queue()
        self._writing = threading.Lock()
        self._next_id = 0
        threading.Thread(target=self._listen, daemon=True).start()
        capabilities = {
            "general": {"positionEncodings": [encoding]},
            "workspace": {"configuration": True, "inlayHint": {"refreshSupport": True}},
            "window": {"workDoneProgress": True, "showDocument": {"support": True}},
        }
        self.capabilities = self.request(
            "initialize",
            capabilities=capabilities,
            rootUri=workspace.root.as_uri(),
            initializationOptions=self.settings,
        )["capabilities"]
        self.notify("initialized")

    def notify(self, method, **params):
        self._send({"method": method, "params": params})

    def request(self, method, **params):
        self._next_id += 1
        self._send({"id": self._next_id, "method": method, "params": params or None})
        reply = self._replies.get(timeout=60)
        assert reply["id"] == self._next_id
        if "error" in reply:
            raise ServerError(reply["error"]["message"])
        return reply["result"]

    def close(self):
        self.request("shutdown")
        self._send({"method": "exit"})
        assert self.process.wait(30) == 0
        assert self.messages == []

    def open(self, path):
        document = {"uri": path.as_uri(), "languageId": "python", "version": 1}
        document["text"] = path.read_bytes().decode()
        self.notify("textDocument/didOpen", textDocument=document)

    def edit(self, path, start, end, text):
        """Positions are the protocol's: lines count from 0."""
        ends = [{"line": line, "character": column} for line, column in (start, end)]
        change = {"range": {"start": ends[0], "end": ends[1]}, "text": text}
        document = {"uri": path.as_uri(), "version": 2}
        self.notify(
            "textDocument/didChange", textDocument=document, contentChanges=[change]
        )

    def save(self, path, text):
        path.write_text(text)
        document = {"uri": path.as_uri(), "version": 3}
        self.notify(
            "textDocument/didChange",
            textDocument=document,
            contentChanges=[{"text": text}],
        )
        self.notify("textDocument/didSave", textDocument=document)

    def raw_hints(self, path):
        whole = {"start": at(1), "end": at(100000)}
        return self.request(
            "textDocument/inlayHint", textDocument={"uri": path.as_uri()}, range=whole
        )

    def hints(self, path):
        """Labels by line, counted from 1."""
        return {h["position"]["line"] + 1: h["label"] for h in self.raw_hints(path)}

    def hover(self, path, line):
        found = self.request(
            "textDocument/hover", textDocument={"uri": path.as_uri()}, position=at(line)
        )
        return found and found["contents"]["value"]

    def actions(self, path, line, asked=False):
        found = self.request(
            "textDocument/codeAction",
            textDocument={"uri": path.as_uri()},
            range={"start": at(line), "end": at(line)},
            context={"diagnostics": [], "triggerKind": 1 if asked else 2},
        )
        return {action["title"]: action.get("command", action) for action in found}

    def act(self, path, line, title):
        actions = self.actions(path, line, asked=True)
        command = next(c for name, c in actions.items() if name.startswith(title))
        return self.command(command["command"], **command["arguments"][0])

    def command(self, name, **argument):
        return self.request(
            "workspace/executeCommand", command=name, arguments=[argument]
        )

    def wait_until_idle(self, path):
        wait_for(
            lambda: not self.command("cyclelens.status", uri=path.as_uri())["running"]
        )

    def found(self, path, code):
        return [d for d in self.diagnostics.get(path.as_uri(), []) if d["code"] == code]

    def take_message(self):
        return wait_for(lambda: self.messages and self.messages.pop(0))

    def _send(self, message):
        fields = {k: v for k, v in message.items() if k != "params" or v is not None}
        body = json.dumps({"jsonrpc": "2.0", **fields}).encode()
        with self._writing:
            self.process.stdin.write(
                b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            self.process.stdin.flush()

    def _listen(self):
        stream = self.process.stdout
        while header := stream.readline():
            while stream.readline().strip():
                pass
            message = json.loads(stream.read(int(header.split(b":")[1])))
            if "method" not in message:
                self._replies.put(message)
                continue
            result = self._handle(message["method"], message.get("params"))
            if "id" in message:
                self._send({"id": message["id"], "result": result})

    def _handle(self, method, params):
        if method == "workspace/configuration":
            return [self.settings]
        if method == "window/showDocument":
            self.shown.append(params)
            return {"success": True}
        if method == "textDocument/publishDiagnostics":
            self.diagnostics[params["uri"]] = params["diagnostics"]
        elif method == "workspace/inlayHint/refresh":
            self.refreshes += 1
        elif method == "$/progress":
            self.progress.append(params)
        elif method not in ("window/logMessage", "window/workDoneProgress/create"):
            self.messages.append(params.get("message", method))
        return None


class ServerError(Exception):
    pass


def at(line):
    return {"line": line - 1, "character": 0}
