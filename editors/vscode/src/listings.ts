// The code behind a line, as a read-only document that leads back to the source.

import * as vscode from "vscode";
import type { CodeView } from "./protocol";
import type { Argument, Server } from "./server";

const SCHEME = "cyclelens";

export class Listings
  implements vscode.TextDocumentContentProvider, vscode.DefinitionProvider, vscode.Disposable
{
  private readonly views = new Map<string, CodeView>();
  private opened = 0;
  private readonly mark = vscode.window.createTextEditorDecorationType({
    isWholeLine: true,
    backgroundColor: new vscode.ThemeColor("editor.findMatchHighlightBackground"),
    overviewRulerColor: new vscode.ThemeColor("editorOverviewRuler.findMatchForeground"),
  });
  private readonly subscriptions = [
    this.mark,
    vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
    vscode.languages.registerDefinitionProvider({ scheme: SCHEME }, this),
    vscode.window.onDidChangeVisibleTextEditors((editors) =>
      editors.forEach((editor) => this.decorate(editor)),
    ),
  ];

  async show(server: Server, argument: Argument): Promise<void> {
    const view = await server.run<CodeView>("code", argument);
    // A new address each time, so that an open listing never changes under its marks.
    const uri = vscode.Uri.from({
      scheme: SCHEME,
      path: `/${view.name}`,
      query: `${this.opened++}`,
    });
    const open = new Set(vscode.workspace.textDocuments.map((document) => document.uri.toString()));
    [...this.views.keys()].filter((key) => !open.has(key)).forEach((key) => this.views.delete(key));
    this.views.set(uri.toString(), view);
    const document = await vscode.workspace.openTextDocument(uri);
    await vscode.languages.setTextDocumentLanguage(document, "cyclelens-listing");
    const first = (view.marked[0] ?? 1) - 1;
    const selection = new vscode.Range(first, 0, first, 0);
    this.decorate(
      await vscode.window.showTextDocument(document, {
        viewColumn: vscode.ViewColumn.Beside,
        selection,
      }),
    );
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    return (
      this.views.get(uri.toString())?.text ??
      "// This listing is gone. Show it again from the source."
    );
  }

  provideDefinition(
    document: vscode.TextDocument,
    position: vscode.Position,
  ): vscode.Location | undefined {
    const source = this.views.get(document.uri.toString())?.sources[position.line];
    return source
      ? new vscode.Location(vscode.Uri.file(source.file), new vscode.Position(source.line - 1, 0))
      : undefined;
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private decorate(editor: vscode.TextEditor): void {
    const marked = this.views.get(editor.document.uri.toString())?.marked ?? [];
    editor.setDecorations(
      this.mark,
      marked.map((line) => new vscode.Range(line - 1, 0, line - 1, 0)),
    );
  }
}
