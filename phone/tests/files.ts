// Input files for the app's file picker.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { extname, join } from "node:path";
import type { Page } from "@playwright/test";
import { tapButton } from "./browser";
import { TEST_DATA_DIRECTORY } from "./python";

interface InputFile {
  name: string;
  mimeType: string;
  buffer: Buffer;
}

const MIME_TYPES: Record<string, string> = {
  ".jpg": "image/jpeg",
  ".png": "image/png",
  ".mp4": "video/mp4",
  ".webm": "video/webm",
};

/** Reads a file that support.py generated. */
export const readDataFile = (name: string): InputFile => ({
  name,
  mimeType: MIME_TYPES[extname(name)],
  buffer: readFileSync(join(TEST_DATA_DIRECTORY, name)),
});

/** Taps Open, and selects `files`. A string names a file that support.py generated. */
export async function importFiles(page: Page, ...files: (string | InputFile)[]): Promise<void> {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), tapButton(page, "Open")]);
  await chooser.setFiles(files.map((file) => (typeof file === "string" ? readDataFile(file) : file)));
}

/** Creates a BMP file of black and white noise. Different seeds give unrelated pictures. */
export function createNoisePhoto(name: string, seed: number, [width, height] = [112, 112]): InputFile {
  const rowBytes = 4 * Math.ceil(width / 32);
  const pixels = createHash("shake128", { outputLength: rowBytes * height })
    .update(`${seed}`)
    .digest();
  // The file header, the 12-byte BITMAPCOREHEADER for 1 bit per pixel, and a palette of black and white.
  const header = Buffer.alloc(32);
  header.write("BM");
  header.writeUInt32LE(header.length + pixels.length, 2);
  header.writeUInt32LE(header.length, 10);
  header.writeUInt32LE(12, 14);
  for (const [index, value] of [width, height, 1, 1].entries()) header.writeUInt16LE(value, 18 + 2 * index);
  return { name, mimeType: "image/bmp", buffer: Buffer.concat([header.fill(255, 29), pixels]) };
}
