import { expect } from "@playwright/test";
import { createNoisePhoto, importFiles } from "./files";
import { test } from "./running-app";

test("states each cause of skipped files once, and tells unrelated photos from shake", async ({ page }) => {
  const notice = page.locator("#notice");
  const invalidFiles = Array.from({ length: 9 }, (_, index) => ({
    name: `${index}.jpg`,
    mimeType: "image/jpeg",
    buffer: Buffer.from("not an image"),
  }));
  await importFiles(page, ...invalidFiles);
  await expect(notice).toHaveText(
    "0.jpg and 8 other files are not pictures that this browser can read. Choose JPEG or PNG photos, or a video.",
  );

  const scenes = [1, 2, 3, 4].map((seed) => createNoisePhoto(`scene${seed}.bmp`, seed));
  await importFiles(page, ...scenes);
  await expect(notice).toHaveText(/^These photos show different scenes/);
  await expect(page.locator("#viewer")).toBeHidden();

  const copies = Array.from({ length: 21 }, (_, index) => createNoisePhoto(`copy${index}.bmp`, 1));
  await importFiles(page, ...invalidFiles, ...copies, "photo0.jpg", "photo1.jpg", "clip.mp4");
  await expect(page.locator("#burst-summary")).toHaveText("20 frames, 112×112");
  await expect(notice).toHaveText(
    "0.jpg and 8 other files are not pictures that this browser can read. " +
      "photo0.jpg and photo1.jpg have another size, and were left out. " +
      "Only the first 20 photos were used. " +
      "A shot is made from photos or from one video. Left out: clip.mp4.",
  );
  // The remedy for a motionless camera, the tone, does not apply to photos.
  await expect(page.locator("#advice")).toContainText("The photos do not move");
});

test("uses 8 of 9 photos of 12 megapixels, and says why", async ({ page }) => {
  // To keep the test fast, only a corner of each photo is decoded.
  const nativeDecode = await page.evaluateHandle(() => {
    const decode = createImageBitmap;
    Object.assign(window, { createImageBitmap: (file: Blob) => decode(file, 0, 0, 112, 112) });
    return decode;
  });
  const photos = Array.from({ length: 9 }, (_, index) => createNoisePhoto(`${index}.bmp`, 1, [4032, 3024]));
  await importFiles(page, ...photos);
  await expect(page.locator("#notice")).toHaveText(
    "Only the first 8 photos were used: more of this size would not fit in memory.",
  );
  await expect(page.locator("#burst-summary")).toContainText("8 frames");
  await nativeDecode.evaluate((decode) => void Object.assign(window, { createImageBitmap: decode }));
});
