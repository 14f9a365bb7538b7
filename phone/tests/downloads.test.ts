import { expect } from "@playwright/test";
import { captureBurst, emulateSensors, tapButton, test } from "./browser";

test("retries each kind of failed download without a reload", async ({ page, context }) => {
  const notice = page.locator("#notice");
  const expectedMessage = "Part of the app did not load. Check the connection, and try again.";
  // The service worker cannot install while any file fails, so it answers none of these requests.
  let failingPattern: RegExp | undefined = /\.worker-/;
  let failureCount = 0;
  await context.route("**/assets/*", (route) => {
    const shouldFail = failingPattern?.test(route.request().url()) || route.request().serviceWorker();
    if (!failingPattern || !shouldFail) return route.continue();
    if (!route.request().serviceWorker()) failureCount++;
    return route.abort();
  });
  await page.goto("./");
  await expect(notice).toHaveText(expectedMessage);
  for (const pattern of [/\.wasm$/, /track-.*\.onnx$/]) {
    [failingPattern, failureCount] = [pattern, 0];
    await tapButton(page, "Take a burst");
    await expect.poll(() => failureCount).toBeGreaterThan(0);
    await expect(notice).toBeVisible();
    await expect(notice).toHaveText(expectedMessage);
  }
  // The tone's graphs are downloaded on first use.
  failingPattern = /sound-.*\.onnx$/;
  await emulateSensors(page, [0.1, 0.1, 0.1]);
  await tapButton(page, "Tone off");
  await tapButton(page, "Play the sweep");
  await expect(page.locator("#tone-status")).toHaveText(expectedMessage);
  await tapButton(page, "Done");

  failingPattern = undefined;
  await captureBurst(page);
  await expect(notice).toBeHidden();
  await expect(page.locator("#thumbnails button")).toHaveCount(1);
  expect(await page.evaluate("navigator.serviceWorker.ready.then(({ scope }) => scope)")).toMatch(/\/app\/$/);
});
