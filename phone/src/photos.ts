// Import of photos as a burst.
import { type Frame, getMaxFrameCount, MAX_FRAME_COUNT, type Size } from "./burst";
import { showNotice, withProgress } from "./feedback";
import { formatFileNames } from "./format";
import { decodeImage, readImageSize } from "./pixels";
import { openNewBurst } from "./viewer";
import { importFrame } from "./workers";

/** Opens as a burst the photos of the most common size, in natural order, and reports those skipped. */
export async function importPhotos(files: File[]): Promise<void> {
  const sortedFiles = files.toSorted((first, second) =>
    first.name.localeCompare(second.name, undefined, { numeric: true }),
  );
  const { frames, warnings } = await withProgress(
    "Reading the photos",
    (signal) => readPhotos(sortedFiles, signal),
    { isCancelable: true },
  );
  if (!frames.length) throw new Error(`${warnings.join(" ")} Choose JPEG or PNG photos, or a video.`);
  // The screen change clears the notice, so the warnings follow it.
  await openNewBurst({ frames, gyroSamples: [] }, "photos").finally(() => warnings.forEach(showNotice));
}

/**
 * Decodes as many photos of the most common size as a burst holds. Of equally common sizes, the largest is used.
 *
 * @returns The frames, and one warning for each cause of skipped files.
 */
async function readPhotos(files: File[], signal: AbortSignal) {
  const unreadableFiles: File[] = [];
  const photos: { file: File; size: Size }[] = [];
  for (const file of files) {
    const size = await readImageSize(file).catch(() => undefined);
    signal.throwIfAborted();
    if (size) photos.push({ file, size });
    else unreadableFiles.push(file);
  }
  const sizeGroups = [...Map.groupBy(photos, ({ size }) => size.join()).values()];
  const countPixels = ([{ size }]: typeof photos) => size[0] * size[1];
  const [largestGroup = [], ...otherGroups] = sizeGroups.sort(
    (first, second) => second.length - first.length || countPixels(second) - countPixels(first),
  );

  const frames: Frame[] = [];
  let isLimitReached = false;
  for (const { file, size } of largestGroup) {
    isLimitReached = frames.length === getMaxFrameCount(size);
    if (isLimitReached) break;
    const image = await decodeImage(file).catch(() => undefined);
    signal.throwIfAborted();
    if (image) frames.push(await importFrame(image));
    else unreadableFiles.push(file);
  }

  const warnings = [
    describeFiles(
      unreadableFiles,
      "is not a picture that this browser can read.",
      "are not pictures that this browser can read.",
    ),
    describeFiles(
      otherGroups.flat().map(({ file }) => file),
      "has another size, and was left out.",
      "have another size, and were left out.",
    ),
    isLimitReached ? describeFrameLimit(frames.length) : "",
  ];
  return { frames, warnings: warnings.filter(Boolean) };
}

/** Returns a sentence whose subject is `files`, or an empty string if there are none. */
function describeFiles(files: File[], singularPredicate: string, pluralPredicate: string): string {
  if (!files.length) return "";
  return `${formatFileNames(files)} ${files.length === 1 ? singularPredicate : pluralPredicate}`;
}

function describeFrameLimit(frameCount: number): string {
  const cause = frameCount < MAX_FRAME_COUNT ? ": more of this size would not fit in memory" : "";
  return `Only the first ${frameCount} photos were used${cause}.`;
}
