// Packages the extension. With CYCLELENS_BINARY naming a server built for this machine, that is
// bundled, and the package is marked as being for this platform only.

import { chmodSync, copyFileSync, mkdirSync, rmSync } from "node:fs";
import { basename } from "node:path";
import process from "node:process";
import { createVSIX } from "@vscode/vsce";

const binary = process.env.CYCLELENS_BINARY;
rmSync("server", { recursive: true, force: true });
if (binary) {
  mkdirSync("server");
  copyFileSync(binary, `server/${basename(binary)}`);
  chmodSync(`server/${basename(binary)}`, 0o755);
}
await createVSIX({
  packagePath: "cyclelens.vsix",
  target: binary ? `${process.platform}-${process.arch}` : undefined,
  dependencies: false,
  allowMissingRepository: true,
  skipLicense: true,
});
