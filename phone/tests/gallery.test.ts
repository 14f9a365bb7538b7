// fixtures/gallery-v1 is a dump of the IndexedDB database that the app at commit 13cb050 wrote, from a
// simulated test chart. Each NAME-row224.rgba is row 224 of that app's merged image of the central region.
// Do not regenerate these files: they represent the galleries on users' phones.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import {
  captureBurst,
  computeMeanAbsoluteError,
  downloadVia,
  resolveCenterRows,
  tapButton,
  test,
} from "./browser";
import database from "./fixtures/gallery-v1/database.json" with { type: "json" };
import { runSupportCommand } from "./python";

const readFixture = (fileName: string) =>
  readFileSync(join(import.meta.dirname, "fixtures/gallery-v1", fileName));

/** Writes the fixture to IndexedDB from a page of the app's origin that runs none of the app's code. */
async function restoreDatabase(page: Page): Promise<void> {
  const fileNames = database.records.flatMap(({ value }) => [value.pack.file, value.cover.file]);
  const base64Files = Object.fromEntries(
    fileNames.map((name) => [name, readFixture(name).toString("base64")]),
  );
  await page.goto("icon.png");
  await page.evaluate(
    async ([{ name, version, storeName, records }, files]) => {
      const createBlob = ({ file, type }: { file: string; type: string }) =>
        new Blob([Uint8Array.from(atob(files[file]), (character) => character.charCodeAt(0))], { type });
      const request = indexedDB.open(name, version);
      request.onupgradeneeded = () => {
        const store = request.result.createObjectStore(storeName);
        for (const { key, value } of records)
          store.put({ ...value, pack: createBlob(value.pack), cover: createBlob(value.cover) }, key);
      };
      await new Promise((resolve, reject) => Object.assign(request, { onsuccess: resolve, onerror: reject }));
      request.result.close();
    },
    [database, base64Files] as const,
  );
}

test.use({ locale: "en-US", timezoneId: "UTC" });

test("opens, zooms, exports and deletes the bursts in a gallery of the released app", async ({ page }) => {
  const thumbnails = page.locator("#thumbnails button");
  await restoreDatabase(page);
  await page.goto("./");
  await tapButton(page, "Gallery");
  await expect(page.locator("#gallery-size")).toHaveText("2 shots, 0.2 MB");
  await expect(thumbnails).toHaveText(["", ""]); // The released app stored no verdict.
  const newestFirst = [
    { name: "photo", summary: "1 frame, 112×112", status: "One frame only", stem: "shot-20270108-010557" },
    { name: "camera", summary: "4 frames, 128×116", status: "4 frames merged", stem: "shot-20270108-010556" },
  ];
  const packPaths = newestFirst.map(({ name }) =>
    join(import.meta.dirname, `fixtures/gallery-v1/${name}.burst`),
  );
  const pythonRows: number[][] = runSupportCommand("resolve-rows", ...packPaths);
  for (const [index, { name, summary, status, stem }] of newestFirst.entries()) {
    await expect(thumbnails.nth(index).locator("img")).toHaveJSProperty("naturalWidth", 320);
    await thumbnails.nth(index).tap();
    await expect(page.locator("#burst-summary")).toHaveText(summary);
    await expect(page.locator("#burst-title")).toContainText("Jan 8, 2027");
    const row = await resolveCenterRows(page, 224, 1);
    expect(computeMeanAbsoluteError(row, pythonRows[index])).toBeLessThan(0.5);
    // The released app had another merge, so its row shows only that no pixel has moved.
    const releasedRow = readFixture(`${name}-row224.rgba`).subarray(4, -4);
    const [left, centered, right] = [0, 4, 8].map((start) =>
      computeMeanAbsoluteError(row.slice(start, start + releasedRow.length), releasedRow),
    );
    expect(centered).toBeLessThan(Math.min(left, right));
    await expect(page.locator("#zoom-status")).toContainText(status);
    const packPath = await downloadVia(page, "Export");
    expect(packPath).toContain(`${stem}.burst`);
    expect(readFileSync(packPath).equals(readFixture(`${name}.burst`))).toBe(true);
    await tapButton(page, "Back");
  }

  await thumbnails.first().tap();
  page.once("dialog", (dialog) => dialog.accept());
  await tapButton(page, "Delete");
  await expect(thumbnails).toHaveCount(1);

  await tapButton(page, "Back");
  await captureBurst(page);
  await expect(thumbnails).toHaveCount(2);
});
