// The panel that shows a loop's units cycle by cycle. `webview/timeline.ts` draws it.

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Timeline } from "./protocol";
import type { Argument, Server } from "./server";

export async function showTimeline(
  context: vscode.ExtensionContext,
  server: Server,
  argument: Argument,
): Promise<void> {
  const timeline = await server.run<Timeline>("timeline", argument);
  const sourceColumn = vscode.window.activeTextEditor?.viewColumn;
  const panel = vscode.window.createWebviewPanel(
    "cyclelens.timeline",
    "Units by cycle",
    vscode.ViewColumn.Beside,
    {
      enableScripts: true,
      localResourceRoots: [],
    },
  );
  // The page asks for its data once it has loaded, and later for lines by their index.
  panel.webview.onDidReceiveMessage((message: "ready" | number) => {
    const place = message === "ready" ? undefined : timeline.places[message];
    if (message === "ready") {
      void panel.webview.postMessage(timeline);
    } else if (place) {
      const selection = new vscode.Range(place.line - 1, 0, place.line - 1, 0);
      void vscode.window.showTextDocument(vscode.Uri.file(place.file), {
        viewColumn: sourceColumn,
        selection,
      });
    }
  });
  const read = async (path: string): Promise<string> =>
    new TextDecoder().decode(
      await vscode.workspace.fs.readFile(vscode.Uri.joinPath(context.extensionUri, path)),
    );
  const nonce = randomUUID();
  panel.webview.html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'nonce-${nonce}'; script-src 'nonce-${nonce}'">
<style nonce="${nonce}">${await read("media/timeline.css")}</style>
<body><script nonce="${nonce}">${await read("dist/timeline.js")}</script></body>
</html>`;
}
