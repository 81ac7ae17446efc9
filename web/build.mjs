// Bundles the application into one page, and writes it as a C++ header for report/web_page.cc.
// usage: node build.mjs HEADER

import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { build } from "vite";

const root = import.meta.dirname;
const header = process.argv[2];

const { output } = await build({
  root,
  configFile: false,
  logLevel: "warn",
  oxc: { jsx: { runtime: "automatic", importSource: "preact" } },
  build: {
    write: false,
    cssCodeSplit: false,
    modulePreload: false,
    rolldownOptions: { input: join(root, "src/main.tsx"), output: { format: "iife" } },
  },
});

// Either sequence would change where the browser takes the script to end.
const code = output.find((file) => file.type === "chunk").code;
const script = notices() + code.replace(/<(\/script|!--)/gi, "\\x3c$1");
const style = String(output.find((file) => file.fileName.endsWith(".css"))?.source ?? "");

// The page is mailed on its own, so it carries the licences of what it bundles.
function notices() {
  const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const licence = (name) => readFileSync(join(root, "node_modules", name, "LICENSE"), "utf8");
  return Object.keys(dependencies)
    .map((name) => `/* ${name}: ${licence(name)}*/\n`.replaceAll("\r", ""))
    .join("");
}

const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
const policy = [
  "default-src 'none'",
  `script-src ${hash(script)}`,
  `style-src ${hash(style)}`,
  "img-src data:",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
].join("; ");

const parts = { policy, style, script };
const [before, after] = readFileSync(join(root, "index.html"), "utf8")
  .split("{{data}}")
  .map((half) =>
    half
      .replace("<!-- style -->", "<style>{{style}}</style>")
      .replace("<!-- script -->", "<script>{{script}}</script>")
      .replace(/{{(policy|style|script)}}/g, (_, name) => parts[name]),
  );

const constant = (name, text) =>
  `inline constexpr std::string_view ${name} = R"web_asset(${text})web_asset"sv;\n`;
mkdirSync(dirname(header), { recursive: true });
writeFileSync(
  header,
  `#pragma once
#include <string_view>
namespace laggard {
using std::string_view_literals::operator""sv;
${constant("kWebPolicy", policy)}${constant("kWebBeforeData", before)}${constant("kWebAfterData", after)}}
`,
);
