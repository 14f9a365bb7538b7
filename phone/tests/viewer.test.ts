import { expect, type Page } from "@playwright/test";
import { tapButton, zoomAt } from "./browser";
import { importFiles } from "./files";
import { reopenNewestShot, test } from "./running-app";

const SMALL_VIEWPORTS = [
  { width: 320, height: 568 },
  { width: 740, height: 360 },
  { width: 568, height: 320 },
];

/** Asserts at each small viewport that the elements matching `selectors` are fully visible and disjoint. */
async function expectLayoutToFit(page: Page, selectors: string[]): Promise<void> {
  for (const viewport of SMALL_VIEWPORTS) {
    await page.setViewportSize(viewport);
    for (const selector of selectors) await expect(page.locator(selector)).toBeInViewport({ ratio: 0.99 });
    const overlaps = await page.locator(selectors.join()).evaluateAll((elements) =>
      elements.flatMap((first, index) =>
        elements.slice(index + 1).flatMap((second) => {
          const [a, b] = [first.getBoundingClientRect(), second.getBoundingClientRect()];
          const width = Math.min(a.right, b.right) - Math.max(a.left, b.left);
          const height = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
          return Math.min(width, height) > 1 ? [`${first.id} and ${second.id}`] : [];
        }),
      ),
    );
    expect(overlaps, JSON.stringify(viewport)).toEqual([]);
  }
}

test("every control fits a small screen, also with advice and a notice", async ({ page }) => {
  await tapButton(page, "Tone off");
  await expectLayoutToFit(page, ["#close-tone", "#calibrate"]);
  await tapButton(page, "Done");
  await importFiles(page, "corrupt.mp4");
  await expectLayoutToFit(page, [
    "#notice",
    "#open-tone",
    "#retry-camera",
    "#open-gallery",
    "#shutter",
    "#open-library",
  ]);
  await importFiles(page, "counter.mp4");
  await expectLayoutToFit(page, ["#clip-video", "#clip-moment", "#clip-time", "#import-clip"]);
  await tapButton(page, "Back");

  await importFiles(page, "photo0.jpg", "corrupt.jpg", "<b>small.png");
  await expectLayoutToFit(page, ["#notice", "#advice", "#export", "#reference-button", "#zoom-hint"]);
  await zoomAt(page, 0.5, 0.5);
  await expect(page.locator("#zoom-verdict")).toHaveText("Only enlarged, nothing gained.");
  const textSelectors = ["#notice", "#zoom-verdict", "#zoom-status"];
  const controlSelectors = ["#export", "#delete", "#reference-button", "#comparison", "#share", "#save"];
  await expectLayoutToFit(page, [...textSelectors, ...controlSelectors]);
});

test("shows the verdict of a region, and the gallery keeps it", async ({ page }) => {
  await importFiles(page, ...Array.from({ length: 8 }, (_, frameIndex) => `disk${frameIndex}.png`));
  await zoomAt(page, 0.5, 0.5);
  await expect(page.locator("#zoom-verdict")).toHaveText(/^More detail: [1-4]\.\d× one frame's\.$/);
  await expect(page.locator("#thumbnails button")).toHaveText("More detail");
  await tapButton(page, "Back");
  await reopenNewestShot(page);
  await expect(page.getByText("Best result so far: more detail")).toBeVisible();
});
