import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { strFromU8, unzipSync } from "fflate";
import {
  captureBurst,
  computeMeanAbsoluteError,
  downloadVia,
  emulateSensors,
  resolveCenterRows,
  tapButton,
  test,
  zoomAt,
} from "./browser";
import { runPython, runSupportCommand } from "./python";

test("a zoomed region matches Python and exceeds bicubic PSNR, and the desktop reads the export", async ({
  page,
}) => {
  // Record, as base64 PNG, every frame that the app copies from the camera.
  await page.addInitScript(() => {
    const { copyTo } = VideoFrame.prototype;
    const capturedPngs: string[] = [];
    Object.assign(window, { capturedPngs });
    VideoFrame.prototype.copyTo = async function (pixels: Uint8ClampedArray<ArrayBuffer>, options) {
      const layout = await copyTo.call(this, pixels, options);
      const canvas = Object.assign(document.createElement("canvas"), { width: 256, height: 192 });
      canvas.getContext("2d")?.putImageData(new ImageData(pixels, 256), 0, 0);
      capturedPngs.push(canvas.toDataURL().split(",")[1]);
      return layout;
    };
  });
  const angularRates = [0.1, -0.2, 0.3];
  await emulateSensors(page, angularRates);
  await page.goto("./");
  await captureBurst(page);
  await expect(page.locator("#burst-summary")).toHaveText("20 frames, 256×192");
  await expect(page.locator("#advice")).toBeHidden();
  await zoomAt(page, 0.3, 0.4);
  await expect(page.locator("#zoom-status")).toContainText("20 frames merged");
  const savedPath = await downloadVia(page, "Save");
  expect(savedPath).toMatch(/-2[01]-2[01]\.png$/);
  const framePaths = (await page.evaluate<string[]>("capturedPngs")).map((png, frameIndex) => {
    const path = test.info().outputPath(`${frameIndex}.png`);
    writeFileSync(path, png, "base64");
    return path;
  });
  const psnr = runSupportCommand("score", savedPath, ...framePaths);
  console.log("PSNR, dB:", psnr);
  expect.soft(psnr.appVersusPython).toBeGreaterThan(45);
  expect.soft(psnr.appVersusTruth).toBeGreaterThan(psnr.bicubicVersusTruth + 0.5);

  await page.locator("#comparison").tap({ position: { x: 1, y: 100 } });
  await expect(page.locator("#after")).toHaveCSS("clip-path", /inset\(0px 0px 0px 0\.\d+%\)/);

  const packPath = await downloadVia(page, "Export");
  const reportPath = test.info().outputPath("report.json");
  const options = ["--method", "average", "-o", `${packPath}.png`, "--report", reportPath, "--quiet"];
  runPython("-m", "burstsharp", packPath, ...options);
  const frameReports: { used: boolean }[] = JSON.parse(readFileSync(reportPath, "utf8")).frames;
  const members = unzipSync(readFileSync(packPath));
  // The camera video loops, and the desktop uses a repeated frame only once.
  const pngFiles = frameReports.map((_, index) => Buffer.from(members[`frame${index}.png`]).toString("hex"));
  expect(pngFiles).toHaveLength(20);
  expect(frameReports.filter(({ used }) => used)).toHaveLength(new Set(pngFiles).size);
  const [, ...rows] = strFromU8(members["gyro.csv"]).trim().split("\n");
  const [firstSample, lastSample] = [rows[0], rows[rows.length - 1]].map((row) => row.split(",").map(Number));
  expect(lastSample.slice(1)).toEqual(angularRates.map((rate) => expect.closeTo(rate, 2)));
  for (const { time } of JSON.parse(strFromU8(members["burst.json"])).frames) {
    expect(time).toBeGreaterThan(firstSample[0] - 0.5);
    expect(time).toBeLessThan(lastSample[0] + 0.5);
  }
});

test("works offline and without sensors, and the gallery persists across reloads", async ({ page }) => {
  // Emulate an iPhone that lacks VideoFrame and whose user denies access to the sensors.
  await page.addInitScript(() => {
    Object.assign(window, { VideoFrame: undefined });
    Object.assign(DeviceMotionEvent, { requestPermission: () => Promise.reject(new Error("denied")) });
  });
  await page.goto("./");
  await page.evaluate(() => navigator.serviceWorker.ready);
  const session = await page.context().newCDPSession(page);
  expect((await session.send("Page.getAppManifest")).errors).toEqual([]);
  await session.send("Network.clearBrowserCache");
  await page.context().setOffline(true);
  await page.reload();
  await captureBurst(page);
  const originalRows = await resolveCenterRows(page, 200, 8);
  await expect(page.locator("#zoom-status")).toContainText("20 frames merged");
  const memberNames = Object.keys(unzipSync(readFileSync(await downloadVia(page, "Export"))));
  const frameNames = Array.from({ length: 20 }, (_, frameIndex) => `frame${frameIndex}.png`);
  expect(memberNames.sort()).toEqual(["burst.json", ...frameNames].sort());

  await page.reload();
  await tapButton(page, "Back");
  await tapButton(page, "Gallery");
  await page.locator("#thumbnails button").tap();
  await expect(page.locator("#burst-summary")).toHaveText("20 frames, 256×192");
  // The gallery stores all frames of so small a burst, so the region is reproduced.
  expect(computeMeanAbsoluteError(await resolveCenterRows(page, 200, 8), originalRows)).toBeLessThan(0.5);
  await expect(page.locator("#zoom-status")).toContainText("20 frames merged");

  page.once("dialog", (dialog) => dialog.dismiss());
  await tapButton(page, "Delete");
  await expect(page.locator("#thumbnails button")).toHaveCount(1);
  page.once("dialog", (dialog) => dialog.accept());
  await tapButton(page, "Delete");
  await expect(page.getByText("No shots yet")).toBeVisible();
});

test("keeps the size and earlier locks in every constraint, and exports when storage is full", async ({
  page,
}) => {
  await page.addInitScript(() => {
    const [requestedConstraints, appliedConstraints]: unknown[][] = [[], []];
    Object.assign(window, { requestedConstraints, appliedConstraints });
    const { getUserMedia } = MediaDevices.prototype;
    MediaDevices.prototype.getUserMedia = function (constraints) {
      requestedConstraints.push(constraints?.video);
      return getUserMedia.call(this, constraints);
    };
    const bothModes = ["continuous", "manual"];
    Object.assign(MediaStreamTrack.prototype, {
      getCapabilities: () => ({ exposureMode: bothModes, focusMode: bothModes, whiteBalanceMode: bothModes }),
      getSettings: () => ({ exposureTime: 20, focusDistance: 3 }),
      applyConstraints: async (constraints: MediaTrackConstraints) => {
        if (JSON.stringify(constraints).includes("focusDistance"))
          throw new DOMException("setPhotoOptions failed", "UnknownError");
        appliedConstraints.push(constraints);
      },
    });
    IDBObjectStore.prototype.put = () => {
      throw new DOMException("", "QuotaExceededError");
    };
  });
  await page.goto("./");
  await captureBurst(page);
  const [requested] = await page.evaluate<MediaTrackConstraints[]>("requestedConstraints");
  expect(requested).toMatchObject({ width: { max: 3840 }, height: { max: 3840 }, resizeMode: "none" });
  const exposureLock = { exposureMode: "manual", exposureTime: 20 };
  const unlocks = ["exposureMode", "focusMode", "whiteBalanceMode"].map((name) => ({ [name]: "continuous" }));
  expect(await page.evaluate("appliedConstraints")).toEqual(
    [
      [exposureLock],
      [exposureLock, { whiteBalanceMode: "manual" }],
      unlocks.slice(0, 1),
      unlocks.slice(0, 2),
      unlocks,
    ].map((advanced) => ({ ...requested, advanced })),
  );
  await expect(page.locator("#notice")).toHaveText(/^This shot is not in the gallery.* Storage is full\. /);
  expect(await downloadVia(page, "Export")).toMatch(/shot-\d{8}-\d{6}\.burst$/);
});
