// The Hot Lines view: kernels, and under each its lines.

import { basename } from "node:path";
import * as vscode from "vscode";
import type { Hot } from "./protocol";
import type { Server } from "./server";

export class HotLines implements vscode.TreeDataProvider<Hot> {
  private kernels: Hot[] = [];
  private readonly changes = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changes.event;

  async refresh(server: Server): Promise<void> {
    const kernels = server.isRunning ? await server.run<Hot[]>("hotLines").catch(() => []) : [];
    if (JSON.stringify(kernels) !== JSON.stringify(this.kernels)) {
      this.kernels = kernels;
      this.changes.fire();
      await vscode.commands.executeCommand(
        "setContext",
        "cyclelens.hasHotLines",
        kernels.length > 0,
      );
    }
  }

  getChildren(parent?: Hot): Hot[] {
    return parent?.lines ?? this.kernels;
  }

  getTreeItem(hot: Hot): vscode.TreeItem {
    const isKernel = this.kernels.includes(hot);
    const item = new vscode.TreeItem(isKernel ? hot.text : hot.label);
    item.description = isKernel ? hot.label : hot.text;
    item.tooltip = `${hot.label}\n${hot.text}`;
    if (isKernel) {
      const { Expanded, Collapsed } = vscode.TreeItemCollapsibleState;
      item.collapsibleState = hot === this.kernels[0] ? Expanded : Collapsed;
    }
    if (hot.file !== undefined && hot.line !== undefined) {
      item.tooltip += `\n${basename(hot.file)}:${hot.line}`;
      const selection = new vscode.Range(hot.line - 1, 0, hot.line - 1, 0);
      item.command = {
        title: "Go to line",
        command: "vscode.open",
        arguments: [vscode.Uri.file(hot.file), { selection }],
      };
    }
    return item;
  }
}
