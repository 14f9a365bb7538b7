// Saving a burst to the gallery so that a reload cannot lose it.
//
// Encoding a pack takes seconds. The raw frames are therefore stored first, which is fast, and are deleted
// once the pack is in the gallery. The next start finishes an interrupted save.
import type { Frame } from "./burst";
import {
  deletePendingBurst,
  listPendingBursts,
  type PendingBurst,
  saveBurst,
  savePendingBurst,
} from "./storage";
import { loadEncodingWorker } from "./workers";

/** A save that continues in the background. */
interface BackgroundSave {
  /** Resolves to the pack, even if it cannot be stored. */
  packPromise: Promise<Blob>;
  /** Resolves when the burst is in the gallery, and rejects if it cannot be stored. */
  savePromise: Promise<void>;
}

let recoveryPromise: Promise<void> | undefined;

/** Starts saving a burst. Resolves once it would survive a reload, or once saving has failed. */
export async function startSaving(pending: PendingBurst): Promise<BackgroundSave> {
  const frames: Frame[] = [];
  for (const index of pending.selectedIndices) frames[index] = pending.burst.frames[index];
  const selection = { ...pending, burst: { ...pending.burst, frames } };
  const isPendingStored = await savePendingBurst(selection).then(
    () => true,
    () => false,
  );
  const save = encodeAndSave(selection);
  // The pack is smaller than the raw frames, so it may fit where they do not.
  const saveAttempt = save.savePromise.catch(() => {});
  if (!isPendingStored) await saveAttempt;
  return save;
}

/** Finishes the saves that an earlier page left incomplete. Concurrent calls share the work. */
export function recoverPendingBursts(): Promise<void> {
  recoveryPromise ??= listPendingBursts()
    .then(async (pendingBursts) => {
      for (const pending of pendingBursts) await encodeAndSave(pending).savePromise;
    })
    .finally(() => (recoveryPromise = undefined));
  return recoveryPromise;
}

/** Encodes a burst, adds it to the gallery, and deletes its raw frames. */
function encodeAndSave({ capturedAt, momentSeconds, burst, selectedIndices }: PendingBurst): BackgroundSave {
  const packPromise = loadEncodingWorker().then((worker) => worker.writePack(burst, selectedIndices));
  const savePromise = packPromise.then(async (pack) => {
    const thumbnail = await (await loadEncodingWorker()).encodeGalleryThumbnail(
      burst.frames[selectedIndices[0]],
    );
    const savedBurst = { capturedAt, momentSeconds, pack, thumbnail };
    await saveBurst(savedBurst).catch(async () => {
      // The raw frames may occupy the space that the pack needs.
      await deletePendingBurst(capturedAt);
      await saveBurst(savedBurst);
    });
    await deletePendingBurst(capturedAt);
  });
  return { packPromise, savePromise };
}
