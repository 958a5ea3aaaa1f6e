// Writes gen/, which the server embeds. The same sources give the same bytes on any machine.

import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

import { build } from "esbuild";

/** A file that is as it should be is left alone, or Cargo would build the server again. */
function write(path, text) {
  if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    writeFileSync(path, text);
  }
}

const { metafile, outputFiles } = await build({
  entryPoints: { app: "src/main.tsx", style: "src/styles/index.css", index: "src/index.html", icon: "src/icon.svg" },
  loader: { ".html": "copy", ".svg": "copy" },
  alias: { react: "preact/compat", "markdown-to-jsx/react": "./src/forms/no-markdown.tsx" },
  outdir: "gen",
  charset: "utf8",
  bundle: true,
  minify: true,
  lineLimit: 500,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  legalComments: "none",
  banner: { js: "// Generated from clients/dashboard. licenses.txt names the libraries in it." },
  metafile: true,
  write: false,
  preserveSymlinks: true,
  logLevel: "warning",
});

const bundled = Object.values(metafile.outputs).flatMap(({ inputs }) =>
  Object.keys(inputs).filter((path) => inputs[path].bytesInOutput > 0),
);
const folders = bundled.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
const notices = [...new Set(folders)].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder)
    .sort()
    .find((each) => /^licen[cs]e/i.test(each));
  const text = file ? readFileSync(`${folder}/${file}`, "utf8").replaceAll("\r\n", "\n") : "";
  return `${name} ${version}: ${license}\n\n${text}`.trimEnd();
});
mkdirSync("gen", { recursive: true });
outputFiles.forEach((file) => write(file.path, file.text));
write("gen/licenses.txt", `${notices.join("\n\n\n")}\n`);
