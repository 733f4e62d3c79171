// A run's progress as a notification. The library's own display has no button to cancel.

import * as vscode from "vscode";
import type {
  ProgressToken,
  WorkDoneProgressBegin,
  WorkDoneProgressEnd,
  WorkDoneProgressReport,
} from "vscode-languageclient/node";

type Update = WorkDoneProgressBegin | WorkDoneProgressReport | WorkDoneProgressEnd;

export class Progress {
  private readonly shown = new Map<ProgressToken, { say(message?: string): void; end(): void }>();

  hear(token: ProgressToken, update: Update, cancel: () => void): void {
    if (update.kind === "begin") {
      const location = vscode.ProgressLocation.Notification;
      void vscode.window.withProgress(
        { location, title: update.title, cancellable: true },
        (progress, cancelled) =>
          new Promise<void>((end) => {
            cancelled.onCancellationRequested(cancel);
            this.shown.set(token, { say: (message) => progress.report({ message }), end });
          }),
      );
    } else if (update.kind === "report") {
      this.shown.get(token)?.say(update.message);
    } else {
      this.shown.get(token)?.end();
      this.shown.delete(token);
    }
  }

  endAll(): void {
    this.shown.forEach((bar) => bar.end());
    this.shown.clear();
  }
}
