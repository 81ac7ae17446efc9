// Opens the page of a real `laggard serve`, which web_test.cc has started and fed.

import assert from "node:assert/strict";
import fs from "node:fs";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import {
  launch,
  link,
  open,
  panel,
  reachTheFlamegraphInThreeClicks,
  readMarkupAsText,
  zoomAndShare,
} from "./browser.mjs";

const [server, guardedServer, token, signal] = process.argv.slice(2);

// The tests compare one drawing with another, so the job must have stopped changing.
const state = async () => (await (await fetch(`${server}/api/v1/jobs`)).json()).jobs[0]?.state;
while ((await state()) !== "ended") await setTimeout(100);

const browser = await launch();
after(() => browser.close());

test("the flamegraph is three clicks from the fleet", async (t) => {
  await reachTheFlamegraphInThreeClicks(await open(t, browser, server));
});

test("zoom and scope live in the URL", async (t) => {
  await zoomAndShare(t, browser, await open(t, browser, `${server}/#/job/48211.0`));
});

test("a job appears by itself, and markup in its names stays text", async (t) => {
  const page = await open(t, browser, server);
  await link(page, "48211.0").waitFor();
  assert.deepEqual(await panel(page, "Jobs").getByRole("link").allInnerTexts(), [
    "48211.0 llm-70b",
  ]);
  fs.writeFileSync(signal, ""); // web_test.cc now sends the job
  await readMarkupAsText(page);
});

test("an offender leads to its host's history and readings", async (t) => {
  const page = await open(t, browser, server);
  await panel(page, "Repeat offenders").getByRole("link", { name: "node02" }).click();
  assert.match(await panel(page, "Incidents that blame it").innerText(), /rank 13/);
  assert.match(await panel(page, "Latest readings").innerText(), /MHz/);
});

test("a lost connection is said, and mends itself", async (t) => {
  const page = await open(t, browser, server, /Failed to load resource/);
  await link(page, "48211.0").waitFor();
  await page.context().setOffline(true);
  const alert = panel(page, "Jobs").getByRole("alert");
  assert.match(await alert.innerText(), /Not up to date.*does not answer/);
  assert.ok(await link(page, "48211.0").isVisible());
  await page.context().setOffline(false);
  await alert.waitFor({ state: "detached" });
});

test("a server with tokens asks for one", async (t) => {
  const page = await open(t, browser, guardedServer, /status of 401/);
  async function enter(text) {
    await page.getByLabel("Token").fill(text);
    await page.keyboard.press("Enter");
  }
  await enter("wrong");
  await page.getByText("did not accept").waitFor();
  await enter(token);
  await page.getByText("No job has reported yet").waitFor();
  await page.reload();
  await page.getByText("No job has reported yet").waitFor();
  assert.ok(!page.url().includes(token));
});
