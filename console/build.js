// Bundles the console into dist/, as the flat files that the server embeds.

import { build } from "esbuild";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

process.chdir(import.meta.dirname);
rmSync("dist", { recursive: true, force: true });

const { metafile } = await build({
  entryPoints: [
    { in: "src/index.html", out: "index" },
    { in: "src/icon.svg", out: "icon" },
    { in: "src/main.tsx", out: "console" },
    { in: "src/styles/index.css", out: "console" },
    { in: "src/result/worker.ts", out: "result-worker" },
    { in: "src/file/worker.ts", out: "file-worker" },
  ],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "dist",
  bundle: true,
  minify: true,
  target: "es2022",
  legalComments: "none",
  metafile: true,
  logLevel: "warning",
});

// The libraries' licences ask that their text go with every copy.
const packages = new Set(
  Object.keys(metafile.inputs).flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
);
const licences = [...packages].sort().map((directory) => {
  const file = readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
  if (!file) throw new Error(`${directory} has no licence file`);
  return `== ${directory.split("node_modules/").at(-1)} ==\n\n${readFileSync(`${directory}/${file}`, "utf8")}`;
});
writeFileSync("dist/licenses.txt", licences.join("\n\n"));
