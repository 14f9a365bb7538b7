// Zoom latency and memory use. The SIZE variable sets the camera's resolution. Requires Linux's /proc.
import { readFileSync } from "node:fs";
import { type CDPSession, expect, type Page, test } from "@playwright/test";
import { captureBurst, downloadVia, tapButton, zoomAt } from "./browser";
import { runSupportCommand } from "./python";

const CAMERA_SIZE = process.env.SIZE ?? "1920x1080";
const TAP_COUNT = 7;
const MEGABYTES_PER_KIBIBYTE = 0.001024;

const readMegabytes = (processId: number, fileName: string, field: string) =>
  Number(readFileSync(`/proc/${processId}/${fileName}`, "utf8").match(`${field}:\\s+(\\d+)`)?.[1]) *
  MEGABYTES_PER_KIBIBYTE;
const computeMedian = (values: number[]) =>
  +values.toSorted((first, second) => first - second)[values.length >> 1].toFixed(2);

/** Reads the renderers' CPU time and peak resident memory, and the proportional memory of all processes. */
async function readResourceUsage(session: CDPSession) {
  const processes = (await session.send("SystemInfo.getProcessInfo")).processInfo;
  const renderers = processes.filter(({ type }) => type === "renderer");
  return {
    cpuSeconds: renderers.reduce((sum, { cpuTime }) => sum + cpuTime, 0),
    rendererPeakMegabytes: Math.max(...renderers.map(({ id }) => readMegabytes(id, "status", "VmHWM"))),
    totalMegabytes: processes.reduce((sum, { id }) => sum + readMegabytes(id, "smaps_rollup", "Pss"), 0),
  };
}

/** Loads the app, calls `openBurst`, and returns time and memory statistics of {@link TAP_COUNT} taps. */
async function measureTaps(session: CDPSession, page: Page, openBurst: (page: Page) => Promise<unknown>) {
  const baseline = await readResourceUsage(session);
  await page.goto("./");
  await openBurst(page);
  const cpuSeconds: number[] = [];
  const addedMegabytes: number[] = [];
  for (let tapIndex = 0; tapIndex < TAP_COUNT; tapIndex++) {
    const before = await readResourceUsage(session);
    await zoomAt(page, (tapIndex + 0.5) / TAP_COUNT, 0.5);
    const after = await readResourceUsage(session);
    await expect(page.locator("#zoom-status")).toContainText("frames merged");
    cpuSeconds.push(after.cpuSeconds - before.cpuSeconds);
    addedMegabytes.push(after.totalMegabytes - baseline.totalMegabytes);
  }
  const latencySeconds = await page.evaluate(() =>
    performance.getEntriesByName("resolve-region").map((entry) => entry.duration / 1000),
  );
  const statistics = {
    "Median tap latency, s": computeMedian(latencySeconds),
    "Median tap CPU time, s": computeMedian(cpuSeconds),
    "Renderer peak, MB": Math.round((await readResourceUsage(session)).rendererPeakMegabytes),
    "All Chromium processes minus a blank page, MB": Math.round(Math.max(...addedMegabytes)),
  };
  await page.close();
  return statistics;
}

test.beforeAll(() => runSupportCommand("tile-camera", ...CAMERA_SIZE.split("x")));

test(`taps at ${CAMERA_SIZE}; the paper reports 1.39 s and 479 MB`, async ({ playwright, launchOptions }) => {
  const profileDirectory = test.info().outputPath("profile");
  // Each scenario has its own browser on one profile, so they share the gallery but no memory.
  async function runScenario(openBurst: (page: Page) => Promise<unknown>) {
    const context = await playwright.chromium.launchPersistentContext(profileDirectory, launchOptions);
    const [page] = context.pages();
    const session = await context.browser()?.newBrowserCDPSession();
    return measureTaps(session as CDPSession, page, openBurst).finally(() => context.close());
  }
  const captureAndSave = (page: Page) => captureBurst(page).then(() => downloadVia(page, "Export"));
  console.log("New burst, 20 frames:", await runScenario(captureAndSave));
  const openFromGallery = (page: Page) =>
    tapButton(page, "Gallery").then(() => page.locator("#thumbnails button").tap());
  console.log("From the gallery, 8 frames:", await runScenario(openFromGallery));
});
