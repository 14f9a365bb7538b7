import { expect } from "@playwright/test";
import { tapButton, zoomAt } from "./browser";
import { importFiles } from "./files";
import { test } from "./running-app";

/** Replaces the "#" in `pattern` with each of the frame indices 0 to 5. */
const expandPattern = (pattern: string) =>
  [0, 1, 2, 3, 4, 5].map((frameIndex) => pattern.replace("#", `${frameIndex}`));

test("imports photos and a video without camera permission, and reports invalid files", async ({ page }) => {
  const [notice, summary] = [page.locator("#notice"), page.locator("#burst-summary")];
  await expect(page.locator("#camera-error")).toBeVisible();
  await importFiles(page, "corrupt.mp4");
  await expect(notice).toContainText("corrupt.mp4 is not a video");
  await importFiles(page, "<b>small.png");
  await expect(notice).toContainText("120×90 are too small");

  await importFiles(page, ...expandPattern("photo#.jpg"), "<b>small.png", "corrupt.jpg");
  await expect(summary).toHaveText("6 frames, 256×192");
  await expect(notice).toHaveText(/corrupt.jpg is not a picture.*<b>small.png has another size/);
  await expect(page.locator("#advice")).toBeHidden();
  await tapButton(page, "Back");

  await importFiles(page, ...expandPattern("shaken#.png"));
  await expect(page.locator("#advice")).toContainText("Too much shake");
  await tapButton(page, "Retake");

  await importFiles(page, "photo0.jpg");
  await expect(page.locator("#advice")).toContainText("One frame");
  await zoomAt(page, 0.99, 0.01);
  await tapButton(page, "Back");

  await importFiles(page, "clip.mp4");
  await page.getByLabel("Moment").press("ArrowRight");
  await tapButton(page, "Use it");
  await expect(summary).toHaveText(/^(1\d|20) frames, 256×192/);
  await tapButton(page, "Back");
  await expect(page.getByLabel("Moment")).toBeVisible();
  await tapButton(page, "Back");
  await tapButton(page, "Gallery");
  await expect(page.locator("#thumbnails button")).toHaveCount(4);
});
