// Heat in the gutter and the overview ruler. A hotter line has a wider bar, so colour is not needed.

import * as vscode from "vscode";
import type { Status } from "./protocol";

/** From the hottest: the least share of the kernel, the bar's width of 16, and its colours. */
const LEVELS = [
  { share: 0.25, width: 14, light: "#b3261e", dark: "#ff6b5e" },
  { share: 0.1, width: 10, light: "#c8500a", dark: "#ff9248" },
  { share: 0.04, width: 6, light: "#a66f00", dark: "#e8b339" },
  { share: 0, width: 3, light: "#8a8158", dark: "#a39b6e" },
];

export class Heat implements vscode.Disposable {
  private readonly types = LEVELS.map(({ width, light, dark }, level) =>
    vscode.window.createTextEditorDecorationType({
      light: look(width, light),
      dark: look(width, dark),
      overviewRulerLane: level < 2 ? vscode.OverviewRulerLane.Full : vscode.OverviewRulerLane.Left,
      rangeBehavior: vscode.DecorationRangeBehavior.ClosedClosed,
    }),
  );

  draw(editor: vscode.TextEditor, status: Status | undefined): void {
    this.types.forEach((type, level) => {
      const lines = (status?.hints ?? []).filter(
        ({ heat }) => heat !== null && LEVELS.findIndex(({ share }) => heat >= share) === level,
      );
      editor.setDecorations(
        type,
        lines.map(({ line }) => new vscode.Range(line - 1, 0, line - 1, 0)),
      );
    });
  }

  dispose(): void {
    this.types.forEach((type) => type.dispose());
  }
}

function look(width: number, colour: string): vscode.ThemableDecorationRenderOptions {
  const svg =
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">' +
    `<rect x="1" y="3" width="${width}" height="10" rx="1" fill="${colour}"/></svg>`;
  return {
    gutterIconPath: vscode.Uri.parse(`data:image/svg+xml;base64,${btoa(svg)}`),
    gutterIconSize: "contain",
    overviewRulerColor: colour,
  };
}
