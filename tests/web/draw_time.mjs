// `./dev bench web`: the time from opening a report to its drawn heat map.
// FOLDER/recordings holds a job whose one late rank lies at the share PLACE of its ranks.
// usage: node draw_time.mjs LAGGARD FOLDER PLACE

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { hotStripes, launch } from "./browser.mjs";

const RUNS = 5;
const MOST_MS = 2000;

const [laggard, folder, place] = process.argv.slice(2);
const report = path.join(folder, "report.html");
execFileSync(laggard, ["analyze", "--format", "html", path.join(folder, "recordings")], {
  stdio: ["ignore", fs.openSync(report, "w"), "inherit"],
});

// Runs in the page. Its clock starts with the navigation, and is read once the frame is painted.
function noteDrawing() {
  window.drawn = new Promise((resolve) => {
    const look = () => {
      if (!document.querySelector('[aria-label="Lateness"] canvas')) requestAnimationFrame(look);
      else setTimeout(() => resolve(performance.now()));
    };
    look();
  });
}

const browser = await launch();
const times = [];
let visible = true;
for (let run = 0; run < RUNS; run++) {
  const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
  await page.addInitScript(noteDrawing);
  await page.goto(pathToFileURL(report).href);
  await page.getByRole("application", { name: "Lateness" }).waitFor();
  times.push(Math.round(await page.evaluate(() => window.drawn)));
  const stripes = await hotStripes(page);
  visible &&= stripes.length === 1 && Math.abs(stripes[0] - place) < 0.01;
  await page.close();
}
await browser.close();

const median = times.toSorted((a, b) => a - b)[RUNS >> 1];
console.log(
  `A simulated job in a file of ${(fs.statSync(report).size / 1e6).toFixed(1)} MB, drawn in ${times.join(", ")} ms.\n`,
);
for (const [met, target] of [
  [median < MOST_MS, `drawn in under 2 s (median ${median} ms)`],
  [visible, "its late rank, and no other, stands out"],
]) {
  console.log((met ? "met" : "MISSED").padEnd(8) + target);
  if (!met) process.exitCode = 1;
}
