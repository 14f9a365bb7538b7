// Persistent data: the gallery in IndexedDB, and the tone calibration in localStorage.
// The stored names and record fields in this file are a released format, and must not change.
import { createStore, del, entries, get, set, values } from "idb-keyval";
import type { Burst } from "./burst";
import type { Chirp } from "./calibration";
import type { Verdict } from "./pipeline";

const DATABASE_NAME = "burstsharp";
// Separate databases leave the gallery's schema version unchanged, and its records are never rewritten.
const PENDING_DATABASE_NAME = "burstsharp pending";
const VERDICT_DATABASE_NAME = "burstsharp verdicts";
const OBJECT_STORE_NAME = "shots";
const CALIBRATION_KEY = "burstsharp calibration";

/** The stored form of a {@link SavedBurst}. Its key is the value of `taken`. */
interface BurstRecord {
  taken: number;
  cover: Blob;
  pack: Blob;
  moment?: number;
}

/** The stored form of a {@link Calibration}, as JSON. */
interface CalibrationRecord {
  hertz: number;
  day: Chirp;
  night: Chirp;
}

/** An entry of the gallery. */
export interface SavedBurst {
  /** Time of capture or import in Unix milliseconds, which identifies the burst. */
  capturedAt: number;
  /** A square JPEG file. */
  thumbnail: Blob;
  /** The selected frames and the gyroscope log, as a pack file. */
  pack: Blob;
  /** For a burst from a video, the media time of its reference frame. */
  momentSeconds?: number;
}

/** A burst that is not yet encoded. It is stored as it is, keyed by `capturedAt`. */
export interface PendingBurst extends Pick<SavedBurst, "capturedAt" | "momentSeconds"> {
  /** Its `frames` is sparse: it has only those of `selectedIndices`. */
  burst: Burst;
  /** Indices of the frames to save, the reference first. */
  selectedIndices: number[];
}

/** The gyroscope's resonance frequency, and the drive tone of each mode. */
export interface Calibration {
  resonanceHz: number;
  tones: { day: Chirp; night: Chirp };
}

/** Dispatched on `window` after a burst or a verdict is saved or deleted. */
export const GALLERY_CHANGE_EVENT = "gallerychange";

const galleryStore = createStore(DATABASE_NAME, OBJECT_STORE_NAME);
const pendingStore = createStore(PENDING_DATABASE_NAME, OBJECT_STORE_NAME);
const verdictStore = createStore(VERDICT_DATABASE_NAME, OBJECT_STORE_NAME);

/** Adds a burst to the gallery. Rejects if the storage quota is exceeded. */
export async function saveBurst({ capturedAt, thumbnail, pack, momentSeconds }: SavedBurst): Promise<void> {
  const record: BurstRecord = { taken: capturedAt, cover: thumbnail, pack, moment: momentSeconds };
  await set(capturedAt, record, galleryStore);
  // Without persistence, the browser may evict the gallery when disk space is low.
  void navigator.storage?.persist?.();
  dispatchEvent(new Event(GALLERY_CHANGE_EVENT));
}

/** Removes the burst with this capture time from all three databases. */
export async function deleteBurst(capturedAt: number): Promise<void> {
  for (const store of [pendingStore, galleryStore, verdictStore]) await del(capturedAt, store);
  dispatchEvent(new Event(GALLERY_CHANGE_EVENT));
}

/** Returns the gallery's burst with this capture time, or undefined if there is none. */
export async function loadSavedBurst(capturedAt: number): Promise<SavedBurst | undefined> {
  const record = await get<BurstRecord>(capturedAt, galleryStore);
  return record && parseBurstRecord(record);
}

/** Returns the gallery's bursts, the newest first. */
export async function listSavedBursts(): Promise<SavedBurst[]> {
  return (await values<BurstRecord>(galleryStore)).reverse().map(parseBurstRecord);
}

function parseBurstRecord({ taken, cover, pack, moment }: BurstRecord): SavedBurst {
  return { capturedAt: taken, thumbnail: cover, pack, momentSeconds: moment };
}

/** Stores a burst's raw frames until its pack is in the gallery. */
export const savePendingBurst = (pending: PendingBurst) => set(pending.capturedAt, pending, pendingStore);

/** Removes the raw frames of the burst with this capture time. */
export const deletePendingBurst = (capturedAt: number) => del(capturedAt, pendingStore);

/** Returns the bursts whose encoding did not finish. */
export const listPendingBursts = () => values<PendingBurst>(pendingStore);

/** Stores the verdict of the burst with this capture time, replacing any earlier one. */
export async function saveVerdict(capturedAt: number, verdict: Verdict): Promise<void> {
  await set(capturedAt, verdict, verdictStore);
  dispatchEvent(new Event(GALLERY_CHANGE_EVENT));
}

/** Returns the stored verdicts by capture time. A burst has none until a region of it is resolved. */
export const loadVerdicts = async () => new Map(await entries<number, Verdict>(verdictStore));

/** Stores the tone calibration, replacing any earlier one. */
export function saveCalibration({ resonanceHz, tones }: Calibration): void {
  const record: CalibrationRecord = { hertz: resonanceHz, day: tones.day, night: tones.night };
  localStorage.setItem(CALIBRATION_KEY, JSON.stringify(record));
}

/** Returns the stored tone calibration, or null if there is none or the browser blocks storage. */
export function loadCalibration(): Calibration | null {
  try {
    const record: CalibrationRecord | null = JSON.parse(localStorage.getItem(CALIBRATION_KEY) ?? "null");
    return record && { resonanceHz: record.hertz, tones: { day: record.day, night: record.night } };
  } catch {
    return null;
  }
}
