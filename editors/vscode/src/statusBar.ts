// The status bar item, and the picker of captures and targets that it opens.

import * as vscode from "vscode";
import type { Status } from "./protocol";
import type { Server } from "./server";

export class StatusBar implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem(
    "status",
    vscode.StatusBarAlignment.Right,
    200,
  );

  constructor() {
    this.item.name = "cyclelens";
    this.item.command = "cyclelens.ui.pick";
  }

  draw(status: Status | undefined): void {
    if (!status?.hasKernels) {
      this.item.hide();
      return;
    }
    const kernels = status.kernels.filter(({ cycles }) => cycles !== null);
    const isOutOfDate = kernels.some(({ outOfDate }) => outOfDate);
    const distinct = (parts: (string | null)[]): string => [...new Set(parts)].join(", ");
    const parts = [
      distinct(kernels.map(({ target, basis }) => `${target ?? "unknown target"} ${basis}`)),
      kernels.at(-1)?.age,
      isOutOfDate ? "out of date" : undefined,
    ].filter(Boolean);
    const icon = status.running ? "loading~spin" : isOutOfDate ? "warning" : "pulse";
    this.item.text = `$(${icon}) ${parts.join(" · ") || `Estimate for ${status.target}`}`;
    this.item.tooltip = "cyclelens: choose a capture or a target";
    this.item.show();
  }

  dispose(): void {
    this.item.dispose();
  }
}

interface Item extends vscode.QuickPickItem {
  act?: () => Thenable<unknown>;
}

export async function pick(server: Server, document: vscode.TextDocument): Promise<void> {
  const status = await server.status(document);
  if (status === undefined) {
    throw new Error("open a Python file with a kernel first.");
  }
  const uri = document.uri.toString();
  const heading = (label: string): Item => ({ label, kind: vscode.QuickPickItemKind.Separator });
  const command = (label: string, name: string, argument?: object): Item => ({
    label,
    act: () => vscode.commands.executeCommand(name, argument),
  });
  const targets = [status.target, ...status.targets.filter((name) => name !== status.target)];
  const items: Item[] = [
    ...(status.running ? [command("$(stop) Cancel the estimate", "cyclelens.cancel", {})] : []),
    heading("targets"),
    ...targets.map((target) =>
      command(`$(pulse) Estimate for ${target}`, "cyclelens.estimate", { uri, target }),
    ),
    ...status.kernels
      .filter(({ cycles }) => cycles !== null)
      .flatMap(({ name, choices }) => [
        heading(`captures of ${name}`),
        ...choices.map(({ label, shown, argument }) =>
          command(`$(${shown ? "check" : "blank"}) ${label}`, "cyclelens.show", {
            ...argument,
            uri,
          }),
        ),
      ]),
    heading(""),
    command(
      `$(arrow-swap) Switch what hints show (now: ${status.unit})`,
      "cyclelens.ui.switchUnit",
    ),
    command("$(folder-opened) Open profile…", "cyclelens.ui.openProfile"),
    command("$(clear-all) Clear figures", "cyclelens.ui.clear"),
  ];
  const chosen = await vscode.window.showQuickPick(items, {
    placeHolder: "Choose a target to estimate for, or a capture to show",
  });
  await chosen?.act?.();
}
