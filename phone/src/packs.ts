// The pack format of `burstsharp pack`, specified under "Packs" in docs/formats.md.
// The member names and the manifest's keys are stored in files and in the gallery, and must not change.
import { strFromU8, strToU8, unzipSync, zipSync } from "fflate";
import type { Burst } from "./burst";
import { encodePng, toImageData } from "./pixels";

const MANIFEST_FILE_NAME = "burst.json";
const GYRO_FILE_NAME = "gyro.csv";

/**
 * Encodes some of a burst's frames, in capture order, and its gyroscope samples as a pack.
 *
 * No homographies are written, so the desktop program registers the whole frames itself.
 *
 * @param selectedIndices - Indices of the frames to include, the reference first.
 */
export async function writePack({ frames, gyroSamples }: Burst, selectedIndices: number[]): Promise<Blob> {
  const sortedIndices = selectedIndices.toSorted((first, second) => first - second);
  const members: Record<string, Uint8Array> = {};
  const frameEntries = [];
  for (const [position, frameIndex] of sortedIndices.entries()) {
    const frame = frames[frameIndex];
    const fileName = `frame${position}.png`;
    const png = await encodePng(await toImageData(frame));
    members[fileName] = new Uint8Array(await png.arrayBuffer());
    frameEntries.push({ file: fileName, name: `frame ${frameIndex}`, white: 255, time: frame.timeSeconds });
  }
  const manifest = {
    format: "burstsharp pack",
    version: 1,
    size: frames[selectedIndices[0]].size,
    channels: 3,
    dtype: "uint8",
    rgb: true,
    compressed: true,
    chroma_step: [2, 2],
    reference: sortedIndices.indexOf(selectedIndices[0]),
    frames: frameEntries,
  };
  members[MANIFEST_FILE_NAME] = strToU8(JSON.stringify(manifest, null, 1));
  if (gyroSamples.length) members[GYRO_FILE_NAME] = strToU8(`${["t,gx,gy,gz", ...gyroSamples].join("\n")}\n`);
  return new Blob([zipSync(members, { level: 0 }) as Uint8Array<ArrayBuffer>]);
}

/** Extracts the frames' PNG files and the reference's index from a pack that {@link writePack} wrote. */
export async function readPack(pack: Blob): Promise<{ referenceIndex: number; pngFiles: Blob[] }> {
  const archive = new Uint8Array(await pack.arrayBuffer());
  const members = unzipSync(archive) as Record<string, Uint8Array<ArrayBuffer>>;
  const manifest: { reference: number; frames: { file: string }[] } = JSON.parse(
    strFromU8(members[MANIFEST_FILE_NAME]),
  );
  return {
    referenceIndex: manifest.reference,
    pngFiles: manifest.frames.map(({ file }) => new Blob([members[file]])),
  };
}
