// Tests that share one running app, since loading its graphs takes more CPU time than most tests do.
import { test as baseTest, expect, type Page } from "@playwright/test";
import { observeInvariants, tapButton } from "./browser";

/** Runs in the page. Empties the gallery and returns true, or returns false if a save is still running. */
async function clearGallery(): Promise<boolean> {
  const waitForResult = <Result>(request: IDBRequest<Result>) =>
    new Promise<Result>((resolve) => (request.onsuccess = () => resolve(request.result)));
  const openStore = async (databaseName: string) =>
    (await waitForResult(indexedDB.open(databaseName)))
      .transaction("shots", "readwrite")
      .objectStore("shots");
  if (await waitForResult((await openStore("burstsharp pending")).count())) return false;
  await waitForResult((await openStore("burstsharp")).clear());
  return dispatchEvent(new Event("gallerychange"));
}

/** Returns the app to its first history entry, with an empty gallery and without camera permission. */
async function resetApp(page: Page): Promise<void> {
  await page.context().clearPermissions();
  await expect.poll(() => page.evaluate(clearGallery)).toBe(true);
  // Leaving the camera screen stops its stream.
  if (await page.locator("#camera").isVisible()) await tapButton(page, "Gallery");
  await page.evaluate("history.go(-navigation.currentEntry.index)");
  await expect(page.locator("#camera-error")).toBeVisible();
}

/** A test whose `page` shows the camera screen. It must remove the mocks that it installs. */
export const test = baseTest.extend<object, { runningApp: { page: Page; assertInvariants: () => void } }>({
  runningApp: [
    async ({ browser }, use, { project }) => {
      const context = await browser.newContext({ ...project.use, permissions: [] });
      const assertInvariants = observeInvariants(context, project.use.baseURL);
      await context.addInitScript(() => Object.assign(navigator, { canShare: () => true }));
      const page = await context.newPage();
      await page.goto("./");
      await use({ page, assertInvariants });
      await context.close();
    },
    { scope: "worker" },
  ],
  page: async ({ runningApp: { page, assertInvariants }, viewport }, use) => {
    if (viewport) await page.setViewportSize(viewport);
    await use(page);
    assertInvariants();
    if (test.info().status === "passed") await resetApp(page); // After a failure, the worker is replaced.
  },
});

/** Grants camera permission, and waits for the viewfinder. */
export async function startCamera(page: Page): Promise<void> {
  await page.context().grantPermissions(["camera"]);
  // The button is hidden if the app's own request for the camera came after the permission.
  await page.locator("#retry-camera").dispatchEvent("click");
  await expect(page.locator("#shutter")).toBeEnabled();
}

/** Opens the newest shot from storage. The app must be on the camera screen. */
export async function reopenNewestShot(page: Page): Promise<void> {
  // Any import releases the shot that is in memory.
  await page
    .locator("#file-input")
    .setInputFiles({ name: "a.jpg", mimeType: "image/jpeg", buffer: Buffer.of(0) });
  await expect(page.locator("#notice")).toContainText("a.jpg");
  await tapButton(page, "Gallery");
  await page.locator("#thumbnails button").first().tap();
  await expect(page.locator("#viewer")).toBeVisible();
}
