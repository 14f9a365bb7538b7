import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { captureBurst, downloadVia, emulateSensors, tapButton, test, zoomAt } from "./browser";
import { TEST_DATA_DIRECTORY } from "./python";

test("a whole session only downloads the app's own files, and uploads nothing", async ({
  page,
  context,
  baseURL,
}) => {
  // The context also reports the requests of the web workers and of the service worker.
  const requests = new Set<string>();
  context.on("request", (request) => requests.add(`${request.method()} ${request.url()}`));
  page.on("websocket", (socket) => requests.add(`WEBSOCKET ${socket.url()}`));
  await emulateSensors(page, [0.1, -0.2, 0.3]);
  await page.goto("./");
  await page.evaluate(() => navigator.serviceWorker.ready);

  await tapButton(page, "Tone off");
  await tapButton(page, "Play the sweep");
  await expect(page.locator("#tone-progress")).not.toHaveJSProperty("value", 0);
  await tapButton(page, "Stop");
  await tapButton(page, "Done");

  await captureBurst(page);
  await zoomAt(page, 0.5, 0.5);
  await downloadVia(page, "Save");
  await downloadVia(page, "Export");
  await tapButton(page, "Back");

  await page.locator("#file-input").setInputFiles(join(TEST_DATA_DIRECTORY, "photo0.jpg"));
  await tapButton(page, "Back");
  await page.locator("#file-input").setInputFiles(join(TEST_DATA_DIRECTORY, "clip.mp4"));
  await tapButton(page, "Use it");
  await expect(page.locator("#burst-summary")).toBeVisible();
  await tapButton(page, "Back");
  await expect(page.getByLabel("Moment")).toBeVisible();
  await tapButton(page, "Back");

  await tapButton(page, "Gallery");
  await expect(page.locator("#thumbnails button")).toHaveCount(3);
  await page.locator("#thumbnails button").last().tap();
  page.once("dialog", (dialog) => dialog.accept());
  await tapButton(page, "Delete");
  await expect(page.locator("#thumbnails button")).toHaveCount(2);
  // Analytics libraries typically send their data when the page unloads.
  await page.goto("about:blank");

  const builtPaths = readdirSync(join(import.meta.dirname, "../dist"), { recursive: true, encoding: "utf8" });
  const allowed = new Set(["", ...builtPaths].map((path) => `GET ${new URL(path, baseURL)}`));
  const networkRequests = [...requests].filter((request) => !request.startsWith("GET blob:"));
  expect(networkRequests.filter((request) => !allowed.has(request))).toEqual([]);
  expect(networkRequests).toContainEqual(expect.stringMatching(/\.wasm$/));
  expect(await context.cookies()).toEqual([]);
});
