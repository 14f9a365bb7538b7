// User actions, and the invariants that every browser test checks.
import { type BrowserContext, test as baseTest, expect, type Page } from "@playwright/test";

/**
 * Starts observing `context`.
 *
 * @returns A function that asserts that there was no uncaught error, policy violation or cross-origin request.
 */
export function observeInvariants(context: BrowserContext, baseURL: string | undefined): () => void {
  const requestUrls: string[] = [];
  const errors: string[] = [];
  context.on("request", (request) => requestUrls.push(request.url()));
  context.on("weberror", (webError) => errors.push(webError.error().message));
  context.on(
    "console",
    (message) => /Content Security Policy/.test(message.text()) && errors.push(message.text()),
  );
  return () => {
    // The WebAssembly file is loaded off the main thread, so this shows that such requests are observed.
    expect(requestUrls.some((url) => url.endsWith(".wasm"))).toBe(true);
    expect(requestUrls.filter((url) => new URL(url).origin !== new URL(`${baseURL}`).origin)).toEqual([]);
    expect(errors).toEqual([]);
  };
}

/** A test with a blank page in a new browser context. */
export const test = baseTest.extend<{ checkInvariants: undefined }>({
  checkInvariants: [
    async ({ context, baseURL }, use) => {
      const assertInvariants = observeInvariants(context, baseURL);
      await use(undefined);
      assertInvariants();
    },
    { auto: true },
  ],
});

/** Taps the button with this accessible name. */
export const tapButton = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).tap();

/** Taps the shutter button, and waits for the viewer screen. */
export async function captureBurst(page: Page): Promise<void> {
  await tapButton(page, "Take a burst");
  await expect(page.locator("#burst-summary")).toBeVisible();
}

/** Taps the reference frame at these fractions of its width and height, and waits for the result. */
export async function zoomAt(page: Page, xFraction: number, yFraction: number): Promise<void> {
  const button = page.locator("#reference-button");
  await button.waitFor();
  const { width = 0, height = 0 } = (await button.boundingBox()) ?? {};
  await button.tap({ position: { x: xFraction * width, y: yFraction * height } });
  await expect(page.getByRole("button", { name: "Save" })).toBeEnabled();
}

/** Zooms into the center by keyboard, and returns the RGBA values of these rows of the merged image. */
export async function resolveCenterRows(page: Page, firstRow: number, rowCount: number): Promise<number[]> {
  await page.locator("#reference-button").waitFor();
  await page.locator("#reference-button").press("Enter");
  await expect(page.getByRole("button", { name: "Save" })).toBeEnabled();
  return page
    .locator("#after")
    .evaluate(
      (canvas: HTMLCanvasElement, [top, height]) => [
        ...(canvas.getContext("2d")?.getImageData(0, top, canvas.width, height).data ?? []),
      ],
      [firstRow, rowCount],
    );
}

/** Computes the mean absolute difference of two arrays, asserting that they have equal lengths. */
export function computeMeanAbsoluteError(actual: number[], expected: ArrayLike<number>): number {
  expect(actual).toHaveLength(expected.length);
  return actual.reduce((sum, value, index) => sum + Math.abs(value - expected[index]), 0) / actual.length;
}

/** Taps the button named `buttonName`, and returns the path of the file that it downloads. */
export async function downloadVia(page: Page, buttonName: string): Promise<string> {
  const [download] = await Promise.all([page.waitForEvent("download"), tapButton(page, buttonName)]);
  const path = test.info().outputPath(download.suggestedFilename());
  await download.saveAs(path);
  return path;
}

/** Makes Chromium emulate motion sensors with constant rates about x, y and z, in radians per second. */
export async function emulateSensors(page: Page, [x, y, z]: number[]): Promise<void> {
  await page.context().grantPermissions(["camera", "accelerometer", "gyroscope"]);
  const session = await page.context().newCDPSession(page);
  for (const type of ["accelerometer", "linear-acceleration", "gyroscope"] as const) {
    await session.send("Emulation.setSensorOverrideEnabled", { type, enabled: true });
    await session.send("Emulation.setSensorOverrideReadings", { type, reading: { xyz: { x, y, z } } });
  }
}
