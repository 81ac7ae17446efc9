// What the scripts here share: Chromium, and the walks that hold for a server and a file alike.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(new URL("../../web/", import.meta.url))("playwright-core");

/** web_test.cc has the same text. */
export const MARKUP = "</script><!--<img src=x id=injected>";
const PATIENCE_MS = 120_000;

export function launch() {
  return chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
}

/** Opens `url`. The test fails on a console error, and on a request to any other place. */
export async function open(t, browser, url, expectedError = /^$/) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 1000 } });
  const home = url.startsWith("file:") ? url.split("#")[0] : `${new URL(url).origin}/`;
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !expectedError.test(message.text()))
      faults.push(message.text());
  });
  page.on("request", (request) => {
    if (!request.url().startsWith(home)) faults.push(`request to ${request.url()}`);
  });
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

export const panel = (page, name) => page.getByRole("region", { name, exact: true });
export const link = (page, name) => page.getByRole("link", { name }).first();

export async function settled(page) {
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  await page.waitForFunction(() => !document.querySelector('[aria-busy="true"]'));
}

/** The middles of the heat map's stripes that hold a strong colour, as shares of its height. */
export async function hotStripes(page) {
  return panel(page, "Lateness")
    .locator(".u-over")
    .evaluate((area) => {
      const { offsetLeft, offsetTop, offsetWidth: width, offsetHeight: height } = area;
      const { data } = area.parentElement
        .querySelector("canvas")
        .getContext("2d")
        .getImageData(offsetLeft, offsetTop, width, height);
      const stripes = [];
      for (let y = 0; y < height; y++) {
        let hot = 0;
        for (let i = 4 * y * width; i < 4 * (y + 1) * width; i += 4)
          hot += data[i] - data[i + 2] > 100;
        if (hot < width / 10) continue;
        if (stripes.at(-1)?.bottom === y) stripes.at(-1).bottom++;
        else stripes.push({ top: y, bottom: y + 1 });
      }
      return stripes.map(({ top, bottom }) => (top + bottom) / 2 / height);
    });
}

function zoomOf(page) {
  const query = new URLSearchParams(page.url().split("?")[1]);
  return query.has("from")
    ? { from: Number(query.get("from")), to: Number(query.get("to")) }
    : null;
}

async function zoomAfter(page, action) {
  const before = page.url();
  await action();
  await page.waitForFunction((before) => location.href !== before, before);
  await settled(page);
  return zoomOf(page);
}

/** From a list of jobs that holds 48211.0, whose rank 13 is power-capped. */
export async function reachTheFlamegraphInThreeClicks(page) {
  await panel(page, "Jobs").getByRole("link", { name: "48211.0" }).click();
  await link(page, "See the evidence").click();
  assert.match(await panel(page, "Verdict").innerText(), /rank 13.*Peers wait.*power cap/s);
  assert.match(await page.locator(".graph .origin").first().textContent(), /rank 13/);
  for (const name of ["Its GPU beside its peers", "A few steps"])
    await panel(page, name).locator("canvas").first().waitFor();
  assert.equal(await panel(page, "The five checks").locator("tbody tr").count(), 5);
  await link(page, "CUDA flamegraph").click();

  const frame = page.locator(".frame").last();
  await frame.hover();
  const [name] = (await page.locator(".tip").innerText()).split("\n");
  assert.match(
    await page.locator(".tip").innerText(),
    /\d m?s, [\d.]+% of all.*against its peers/s,
  );
  await page.getByRole("searchbox").fill(name);
  await page.locator(".frame.missed").first().waitFor();
  assert.match(await page.locator("output").innerText(), /% of all/);
  await frame.click();
  await page.locator(".frame.above").first().waitFor();
  assert.equal(
    (await frame.boundingBox()).width,
    (await page.locator(".flame").boundingBox()).width,
  );
}

/** From the page of a job whose fault begins midway. */
export async function zoomAndShare(t, browser, page) {
  const heat = (of) =>
    panel(of, "Lateness")
      .locator("canvas")
      .evaluate((canvas) => canvas.toDataURL());
  await settled(page);
  const whole = await heat(page);
  const episode = await zoomAfter(page, () =>
    page.getByTitle("Zoom to this episode").first().click(),
  );
  assert.notEqual(await heat(page), whole);
  assert.equal(await zoomAfter(page, () => page.getByLabel("Reset zoom").click()), null);
  assert.equal(await heat(page), whole);

  const steps = panel(page, "Step time").locator(".u-over");
  await steps.scrollIntoViewIfNeeded();
  const { x, y, width } = await steps.boundingBox();
  assert.deepEqual(await zoomAfter(page, () => page.mouse.click(x + 0.8 * width, y + 20)), episode);
  const dragged = await zoomAfter(page, async () => {
    await page.mouse.move(x + 0.25 * width, y + 20);
    await page.mouse.down();
    await page.mouse.move(x + 0.75 * width, y + 20, { steps: 3 });
    await page.mouse.up();
  });
  const shareOf = (time) => (time - episode.from) / (episode.to - episode.from);
  assert.ok(Math.abs(shareOf(dragged.from) - 0.25) + Math.abs(shareOf(dragged.to) - 0.75) < 0.01);
  const keyed = await zoomAfter(page, () =>
    panel(page, "Lateness").getByRole("application").press("+"),
  );
  assert.ok(keyed.from > dragged.from && keyed.to < dragged.to);

  await page.getByLabel("Hosts").fill("node[02-03]");
  assert.deepEqual(await zoomAfter(page, () => page.keyboard.press("Enter")), keyed);
  // Rank 13 is the sixth of these hosts' sixteen.
  assert.deepEqual(
    (await hotStripes(page)).map((middle) => Math.floor(16 * middle)),
    [5],
  );

  const shared = await open(t, browser, page.url());
  await panel(shared, "Lateness").locator("canvas").waitFor();
  await settled(shared);
  assert.equal(await shared.getByLabel("Hosts").inputValue(), "node[02-03]");
  assert.equal(await heat(shared), await heat(page));
}

/** From a list of jobs that holds the one whose names are markup. */
export async function readMarkupAsText(page) {
  const shows = async (locator) => {
    await locator.filter({ hasText: MARKUP }).first().waitFor();
    assert.equal(await page.locator("#injected, img").count(), 0);
  };
  await panel(page, "Jobs").getByRole("link", { name: MARKUP }).click();
  await shows(page.locator("h1"));
  await link(page, "See the evidence").click();
  await shows(panel(page, "Verdict"));
  await link(page, "CPU flamegraph").click();
  await shows(page.locator(".frame"));
  await page.locator(".frame").last().hover();
  await shows(page.locator(".tip"));
  await link(page, "Ranks").click();
  await panel(page, "Ranks").getByRole("link", { name: MARKUP }).first().click();
  await shows(panel(page, "Verdict").getByRole("heading"));
  await settled(page);
  assert.equal(await page.getByRole("alert").count(), 0);
}
