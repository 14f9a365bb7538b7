// The viewer screen: a burst's reference frame, its retake advice, and the export and delete buttons.
import type { Burst, BurstSource, Frame } from "./burst";
import { CONSTANTS } from "./constants";
import { describeError } from "./errors";
import { showNotice, withProgress } from "./feedback";
import { formatCaptureDate, formatCount, formatFileStem, formatMediaTime } from "./format";
import { getAdviceMessage, VERDICT_LABELS } from "./messages";
import { navigateTo, registerContentLoader } from "./navigation";
import { downloadFile, getElement } from "./page";
import type { BurstAnalysis, Verdict } from "./pipeline";
import { decodeImage, toImageData } from "./pixels";
import { recoverPendingBursts, startSaving } from "./saving";
import { deleteBurst, loadSavedBurst, loadVerdicts, saveVerdict } from "./storage";
import { importFrame, loadEncodingWorker, loadInferenceWorker } from "./workers";
import { setZoomSource } from "./zoom";

/** A burst in the viewer. */
interface OpenBurst {
  capturedAt: number;
  frames: Frame[];
  analysis: BurstAnalysis;
  /** For a burst from a video, the media time of its reference frame. */
  momentSeconds?: number;
  packPromise: Promise<Blob>;
  /** Resolves, after the attempt to save, to whether the burst is in the gallery. */
  isSavedPromise: Promise<boolean>;
  /** The best verdict of the regions that were resolved so far. */
  verdict?: Verdict;
}

const VERDICT_RANKS: Record<Verdict, number> = { "single-frame": 0, denoised: 1, detail: 2 };

let currentBurst: OpenBurst | undefined;

/** Registers the viewer's event handlers. */
export function initializeViewer(): void {
  registerContentLoader("viewer", loadBurst);
  getElement("export").onclick = () => currentBurst && exportBurst(currentBurst);
  getElement("delete").onclick = () => currentBurst && confirmAndDelete(currentBurst);
}

/** Analyzes a captured or imported burst, stores it, and displays it. */
export async function openNewBurst(burst: Burst, source: BurstSource): Promise<void> {
  const { frames } = burst;
  const [width, height] = frames[0].size;
  const minSide = CONSTANTS.tapSide;
  if (Math.min(width, height) < minSide) {
    throw new Error(
      `Frames of ${width}×${height} are too small. Use ones of ${minSide} pixels a side or more.`,
    );
  }
  const capturedAt = Date.now();
  const { savePromise } = await withProgress("Lining up the frames", async () => {
    const analysis = await (await loadInferenceWorker()).analyzeBurst(burst);
    const { referenceIndex, selectedIndices, adviceCode } = analysis;
    const momentSeconds = source === "video" ? frames[referenceIndex].timeSeconds : undefined;
    const save = await startSaving({ capturedAt, momentSeconds, burst, selectedIndices });
    const isSavedPromise = save.savePromise.then(
      () => true,
      () => false,
    );
    await renderBurst({
      capturedAt,
      frames,
      analysis,
      momentSeconds,
      packPromise: save.packPromise,
      isSavedPromise,
    });
    setAdvice(getAdviceMessage(source, frames.length, adviceCode));
    getElement("retake").textContent = source === "video" ? "Change" : "Retake";
    return save;
  });
  navigateTo("viewer", capturedAt);
  savePromise.catch((error) =>
    showNotice(`This shot is not in the gallery: export it to keep it. ${describeError(error)}`),
  );
}

/** Displays the gallery's burst with this capture time. */
export async function openSavedBurst(capturedAt: number): Promise<void> {
  await loadBurst(capturedAt);
  navigateTo("viewer", capturedAt);
}

/** Drops the references to the current burst's frames, so that two bursts are never held at once. */
export function closeBurst(): void {
  currentBurst = undefined;
  setZoomSource();
}

/** Decodes, analyzes and renders a burst from the gallery, unless it is the current one. */
async function loadBurst(capturedAt: number): Promise<void> {
  if (currentBurst?.capturedAt === capturedAt) return;
  await withProgress("Opening the shot", async () => {
    if (!(await loadSavedBurst(capturedAt))) await recoverPendingBursts();
    const savedBurst = await loadSavedBurst(capturedAt);
    if (!savedBurst) throw new Error("That shot is no longer on this phone.");
    closeBurst();
    const { pack, momentSeconds } = savedBurst;
    const { referenceIndex, pngFiles } = await (await loadEncodingWorker()).readPack(pack);
    const frames: Frame[] = [];
    for (const pngFile of pngFiles) frames.push(await importFrame(await decodeImage(pngFile)));
    await renderBurst({
      capturedAt,
      frames,
      analysis: await (await loadInferenceWorker()).analyzeBurst({ frames, gyroSamples: [], referenceIndex }),
      momentSeconds,
      packPromise: Promise.resolve(pack),
      isSavedPromise: Promise.resolve(true),
      verdict: (await loadVerdicts()).get(capturedAt),
    });
  });
}

/** Shows `text` in the advice banner, or hides the banner if it is empty. */
function setAdvice(text = ""): void {
  getElement("advice-text").textContent = text;
  getElement("advice").hidden = !text;
}

/** Makes `burst` the current one, and draws its reference frame and captions. */
async function renderBurst(burst: OpenBurst): Promise<void> {
  const { capturedAt, frames, analysis, momentSeconds, verdict } = burst;
  const canvas = getElement<HTMLCanvasElement>("reference-canvas");
  const image = await toImageData(frames[analysis.referenceIndex]);
  [canvas.width, canvas.height] = frames[0].size;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  getElement("reference-button").style.setProperty("--aspect-ratio", `${image.width / image.height}`);
  getElement("burst-title").textContent =
    momentSeconds === undefined
      ? formatCaptureDate(capturedAt)
      : `Video at ${formatMediaTime(momentSeconds)}`;
  getElement("burst-summary").textContent =
    `${formatCount(frames.length, "frame")}, ${image.width}×${image.height}`;
  getElement("saved-verdict").textContent = verdict
    ? `Best result so far: ${VERDICT_LABELS[verdict].toLowerCase()}`
    : "";
  setAdvice();
  const onVerdict = (regionVerdict: Verdict) => recordVerdict(burst, regionVerdict);
  setZoomSource({ frames, analysis, fileStem: formatFileStem(capturedAt), onVerdict });
  currentBurst = burst;
}

/** Stores `verdict` for the gallery, if it is the best of this burst so far. */
async function recordVerdict(burst: OpenBurst, verdict: Verdict): Promise<void> {
  if (burst.verdict && VERDICT_RANKS[burst.verdict] >= VERDICT_RANKS[verdict]) return;
  burst.verdict = verdict;
  if (await burst.isSavedPromise) await saveVerdict(burst.capturedAt, verdict);
}

/** Downloads the burst's pack. */
async function exportBurst({ capturedAt, packPromise }: OpenBurst): Promise<void> {
  const pack = await withProgress("Packing the shot", () => packPromise);
  downloadFile(new File([pack], `${formatFileStem(capturedAt)}.burst`, { type: "application/octet-stream" }));
}

/** Deletes the burst and leaves the viewer, if the user confirms. It waits for a running save. */
async function confirmAndDelete({ capturedAt, isSavedPromise }: OpenBurst): Promise<void> {
  if (!confirm("Delete this shot from the phone?")) return;
  await withProgress("Deleting", () => isSavedPromise.then(() => deleteBurst(capturedAt)));
  closeBurst();
  history.back();
}
