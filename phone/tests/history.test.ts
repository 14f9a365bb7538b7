import { expect } from "@playwright/test";
import { tapButton } from "./browser";
import { importFiles } from "./files";
import { test } from "./running-app";

test("a reload during the save keeps the shot, and Forward never shows a deleted one", async ({ page }) => {
  const [summary, thumbnails] = [page.locator("#burst-summary"), page.locator("#thumbnails button")];
  // Until the reload, the encoder never receives the request for a pack.
  await page.evaluate(() => {
    const { postMessage } = Worker.prototype;
    Worker.prototype.postMessage = function (message) {
      if (message.path?.[0] !== "writePack") Reflect.apply(postMessage, this, [message]);
    };
  });
  await importFiles(page, "counter.mp4");
  await tapButton(page, "Use it");
  await expect(summary).toBeVisible();
  await expect(thumbnails).toHaveCount(0);
  await page.reload();
  await expect(summary).toBeVisible();
  await expect(summary).toHaveText(/^\d+ frames, 128×112$/);
  await expect(page.locator("#burst-title")).toHaveText("Video at 0.00 s");
  await expect(thumbnails).toHaveCount(1);

  await tapButton(page, "Back");
  await expect(page.locator("#notice")).toContainText("The video is no longer open");
  await tapButton(page, "Gallery");
  await thumbnails.tap();
  await tapButton(page, "Back");
  await expect(page.locator("#gallery")).toBeVisible();
  await page.goForward();
  page.once("dialog", (dialog) => dialog.accept());
  await tapButton(page, "Delete");
  await expect(page.getByText("No shots yet")).toBeVisible();
  await page.goForward();
  await expect(page.locator("#notice")).toHaveText("That shot is no longer on this phone.");
  await expect(page.getByText("No shots yet")).toBeVisible();
  await expect(page.locator("#viewer")).toBeHidden();
});
