import { expect } from "@playwright/test";
import { downloadVia, tapButton, test, zoomAt } from "./browser";
import { importFiles } from "./files";
import { runSupportCommand } from "./python";

const listFrames = (stem: string, count: number) =>
  Array.from({ length: count }, (_, frameIndex) => `${stem}${frameIndex}.png`);

test.use({ permissions: [] });

test("a moving disk leaves no ghost, and the verdict tells detail from denoising", async ({ page }) => {
  await page.goto("./");
  await importFiles(page, ...listFrames("disk", 8));
  await zoomAt(page, 0.5, 0.5);
  await expect(page.locator("#zoom-status")).toContainText("8 frames merged");
  await expect(page.locator("#zoom-verdict")).toContainText("More detail");
  const disk = runSupportCommand("measure-disk", await downloadVia(page, "Save"));
  expect(disk.opaqueArea).toBeCloseTo(1, 1);
  expect(disk.maxGhostOpacity).toBeLessThan(0.05);

  await tapButton(page, "Back");
  await importFiles(page, ...listFrames("tripod", 4));
  await zoomAt(page, 0.5, 0.5);
  await expect(page.locator("#zoom-verdict")).toContainText("No new detail");
});
