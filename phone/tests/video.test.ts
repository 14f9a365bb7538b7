// In counter.mp4 and counter.webm, each of the 60 frames shows its own index. They have 30 frames per second.
import { readFileSync } from "node:fs";
import { expect, type Page } from "@playwright/test";
import { strFromU8, unzipSync } from "fflate";
import { downloadVia, tapButton } from "./browser";
import { importFiles, readDataFile } from "./files";
import { reopenNewestShot, test } from "./running-app";

/** Reads the frame index that the video or canvas matching `selector` shows: half the white bar's length. */
const readFrameIndex = (page: Page, selector: string) =>
  page.locator(selector).evaluate((source: HTMLVideoElement | HTMLCanvasElement) => {
    const context = new OffscreenCanvas(128, 8).getContext("2d") as OffscreenCanvasRenderingContext2D;
    context.drawImage(source, 0, 0);
    const { data } = context.getImageData(0, 3, 128, 1);
    return Math.round(data.filter((value, index) => index % 4 === 1 && value > 128).length / 2);
  });

/** Imports the selected moment, and asserts that the frame of index `expectedIndex` is the reference. */
async function expectImportedFrame(page: Page, expectedIndex: number): Promise<void> {
  const expectedTime = `${(expectedIndex / 30).toFixed(2)} s`;
  await expect(page.locator("#clip-time")).toHaveText(expectedTime);
  await tapButton(page, "Use it");
  await expect(page.locator("#viewer")).toBeVisible();
  await expect(page.locator("#burst-title")).toHaveText(`Video at ${expectedTime}`);
  expect(await readFrameIndex(page, "#reference-canvas")).toBe(expectedIndex);
}

test("the selected frame is the reference, its time is kept, and Back returns to the slider", async ({
  page,
}) => {
  const slider = page.getByLabel("Moment");
  await importFiles(page, "counter.mp4");
  await slider.fill("0.2");
  await expectImportedFrame(page, 6);
  const manifest = JSON.parse(
    strFromU8(unzipSync(readFileSync(await downloadVia(page, "Export")))["burst.json"]),
  );
  expect(manifest.frames[manifest.reference].time).toBeCloseTo(0.2, 3);

  await tapButton(page, "Back");
  await expect(slider).toBeVisible();
  await expect(slider).toHaveValue("0.2");
  await expect.poll(() => readFrameIndex(page, "#clip-video")).toBe(6);

  await slider.press("End");
  await expectImportedFrame(page, 59);
  await expect(page.locator("#burst-summary")).toHaveText(/^(\d\d|[2-9]) frames/);
  await expect(page.locator("#thumbnails button")).toHaveCount(2);
  await page.evaluate("history.go(-2)");
  await reopenNewestShot(page);
  await expect(page.locator("#burst-title")).toHaveText("Video at 1.97 s");
  expect(await readFrameIndex(page, "#reference-canvas")).toBe(59);
});

test("opens a WebM without a duration and the valid part of a truncated MP4, and cancels", async ({
  page,
}) => {
  const [slider, notice] = [page.getByLabel("Moment"), page.locator("#notice")];
  const mp4 = readDataFile("counter.mp4");
  const truncate = (byteCount: number) => ({
    ...mp4,
    name: "cut.mp4",
    buffer: mp4.buffer.subarray(0, byteCount),
  });
  await importFiles(page, truncate(mp4.buffer.indexOf("mdat") + 100));
  await expect(notice).toContainText("cut.mp4 is not a video that this browser can play, or is damaged");

  await importFiles(page, truncate(Math.floor(0.7 * mp4.buffer.length)));
  await expect(notice).toHaveText(/^cut.mp4 is cut short or damaged. It plays up to [01]\.\d\d s\.$/);
  await slider.press("End");
  const lastIndex = Math.floor(30 * (Number(await slider.inputValue()) + 0.002));
  expect(lastIndex).toBeGreaterThan(10);
  await expectImportedFrame(page, lastIndex);
  await page.evaluate("history.go(-2)");

  await importFiles(page, "counter.webm");
  await expect(slider).toBeVisible();
  await slider.fill("1.5");
  // Playback that never starts keeps the dialog open, until the capture's timeout.
  await page.evaluate("document.querySelector('#clip-video').play = () => new Promise(() => {}); undefined");
  await tapButton(page, "Use it");
  await tapButton(page, "Cancel");
  await expect(page.locator("#progress-dialog")).toBeHidden();
  await expect(slider).toBeVisible();
  await expect(notice).toBeHidden();
  await page.evaluate("delete document.querySelector('#clip-video').play");
  await expectImportedFrame(page, 45);
});
