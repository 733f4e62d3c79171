// Wires the server to VS Code. The extension is thin: every figure and label comes from the server.

import * as vscode from "vscode";
import { carryOut, explained, locateSource, openProfile } from "./cures";
import { Heat } from "./heat";
import { HotLines } from "./hotLines";
import { Listings } from "./listings";
import { compare, pick } from "./pickers";
import type { Place } from "./protocol";
import { type Argument, at, Server } from "./server";
import { openExample, requireSource, type Source, visibleSource } from "./source";
import { StatusBar } from "./statusBar";
import { TimelinePanel } from "./timelinePanel";

/** The age in the status bar is in minutes. */
const REDRAW_MS = 60_000;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const server = new Server(context);
  const [heat, statusBar, hotLines, listings, timeline] = [
    new Heat(),
    new StatusBar(),
    new HotLines(),
    new Listings(server),
    new TimelinePanel(context, server),
  ];

  const redraw = async (): Promise<void> => {
    for (const editor of vscode.window.visibleTextEditors) {
      heat.draw(editor, await server.status(editor.document));
    }
    const document = visibleSource()?.document;
    const status = await server.status(document);
    statusBar.draw(status);
    const keys = {
      hasKernels: status?.hasKernels,
      hasFigures: !!status?.hints.length,
      listings: status?.kernels.flatMap(({ listings }) => listings).join(" "),
    };
    for (const [key, value] of Object.entries(keys)) {
      await vscode.commands.executeCommand("setContext", `cyclelens.${key}`, value);
    }
    await hotLines.refresh(server, document);
  };
  const start = async (command: string, argument: Argument): Promise<void> => {
    // The program is run from disk.
    const { textDocuments, notebookDocuments } = vscode.workspace;
    const files = textDocuments.filter(
      (it) => it.languageId === "python" && it.uri.scheme === "file",
    );
    const unsaved = [...files, ...notebookDocuments].filter((it) => it.isDirty && !it.isUntitled);
    await Promise.all(unsaved.map((document) => document.save()));
    await server.settingsChanged();
    await server.run(command, argument);
  };
  const connect = async (source: Source): Promise<void> => {
    const address = await vscode.window.showInputBox({
      title: "Capture from jax.profiler.start_server",
      prompt: "HOST:PORT",
      value: (await server.status(source.document))?.connect ?? "localhost:9999",
    });
    if (address) {
      await start("capture", { ...cursor(source), connect: address.trim() });
    }
  };
  const hottest = async ({ document }: Source): Promise<Place> => {
    await hotLines.refresh(server, document);
    return hotLines.hottest();
  };
  for (const name of ["estimate", "tune", "capture"]) {
    server.overrides.set(`cyclelens.${name}`, (argument) =>
      explained(server, () => start(name, argument)),
    );
  }
  server.overrides.set("cyclelens.showCode", (argument) =>
    explained(server, () => listings.show(argument)),
  );

  const onSource: Record<string, (source: Source) => Promise<unknown>> = {
    estimate: (source) => start("estimate", cursor(source)),
    estimatePrograms: (source) => start("estimate", { ...cursor(source), programs: true }),
    tune: (source) => start("tune", cursor(source)),
    showCandidates: (source) => server.run("candidates", cursor(source)),
    capture: (source) => start("capture", cursor(source)),
    connect,
    compare: ({ document }) => compare(server, document),
    pick: ({ document }) => pick(server, document),
    showLlo: (source) => listings.show(cursor(source)),
    showMlir: (source) => listings.show({ ...cursor(source), kind: "mlir" }),
    showHlo: (source) => listings.show({ ...cursor(source), kind: "hlo" }),
    showTtir: (source) => listings.show({ ...cursor(source), kind: "ttir" }),
    showTtgir: (source) => listings.show({ ...cursor(source), kind: "ttgir" }),
    showPtx: (source) => listings.show({ ...cursor(source), kind: "ptx" }),
    showTimeline: (source) => timeline.show(cursor(source)),
    showHottestCode: async (source) => listings.show(at(await hottest(source))),
    showHotLines: async (source) => {
      await server.goTo(await hottest(source));
      await vscode.commands.executeCommand("cyclelens.hotLines.focus");
    },
    switchUnit: (source) => server.run("setUnit", cursor(source)),
    clear: (source) => server.run("clear", cursor(source)),
  };
  const commands: Record<string, (place: Place) => Promise<unknown>> = {
    openProfile: () => openProfile(server, false),
    openProfileFolder: () => openProfile(server, true),
    locateSource: () => locateSource(server),
    showSummary: () => server.run("summary", { uri: visibleSource()?.document.uri.toString() }),
    openExample,
    goTo: (place) => server.goTo(place),
    goToSource: () => listings.goToSource(),
    showLog: () => Promise.resolve(server.showLog()),
    restart: () => server.restart(),
  };
  for (const [name, act] of Object.entries(onSource)) {
    commands[name] = () => requireSource().then((source) => source && act(source));
  }
  const timer = setInterval(() => void redraw(), REDRAW_MS);
  context.subscriptions.push(
    server,
    heat,
    statusBar,
    listings,
    timeline,
    new vscode.Disposable(() => clearInterval(timer)),
    server.onDidChange(redraw),
    server.onCure((cure) => explained(server, () => carryOut(server, cure))),
    vscode.window.onDidChangeActiveTextEditor(redraw),
    vscode.window.onDidChangeActiveNotebookEditor(redraw),
    vscode.window.onDidChangeVisibleTextEditors(redraw),
    vscode.window.registerTreeDataProvider("cyclelens.hotLines", hotLines),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("cyclelens.server")) {
        await explained(server, () => server.restart());
      } else if (change.affectsConfiguration("cyclelens")) {
        await server.settingsChanged();
      }
    }),
    ...Object.entries(commands).map(([name, act]) =>
      vscode.commands.registerCommand(`cyclelens.ui.${name}`, (place: Place) =>
        explained(server, () => act(place)),
      ),
    ),
  );
  await explained(server, () => server.restart());
}

function cursor({ document, line }: Source): Argument {
  return { uri: document.uri.toString(), line };
}
