// Tap to zoom: the region's outline on the reference frame, and the before/after comparison.
import type { Frame, Point } from "./burst";
import { CONSTANTS } from "./constants";
import { showError } from "./feedback";
import { getVerdictMessage } from "./messages";
import { downloadFile, getElement } from "./page";
import type { BurstAnalysis, Verdict } from "./pipeline";
import { loadEncodingWorker, loadInferenceWorker } from "./workers";

/** The burst whose regions a tap resolves. */
interface ZoomSource {
  frames: Frame[];
  analysis: BurstAnalysis;
  /** The prefix of saved files' names. */
  fileStem: string;
  /** Called with the verdict of each displayed region. */
  onVerdict: (verdict: Verdict) => void;
}

/** Side length of the region that a tap resolves, in input pixels. */
const REGION_SIDE = CONSTANTS.tapSide;

const referenceCanvas = getElement<HTMLCanvasElement>("reference-canvas");
const beforeCanvas = getElement<HTMLCanvasElement>("before");
const afterCanvas = getElement<HTMLCanvasElement>("after");
const splitSlider = getElement<HTMLInputElement>("split");
/** The most recent request's center. Earlier requests compare it by identity, and are discarded. */
let latestCenter: Point | undefined;
let activeRequest: Promise<unknown> = Promise.resolve();

/** Sizes the comparison canvases, and registers the divider's event handlers. */
export function initializeZoom(): void {
  for (const canvas of [beforeCanvas, afterCanvas])
    canvas.width = canvas.height = REGION_SIDE * CONSTANTS.scale;
  splitSlider.oninput = () => getElement("zoom").style.setProperty("--split", `${splitSlider.value}%`);
  // On iOS, a range input responds only to a touch on its thumb, so the whole image handles the pointer.
  const comparison = getElement("comparison");
  comparison.onpointerdown = comparison.onpointermove = ({ buttons, clientX }) => {
    if (!buttons) return;
    const { left, width } = comparison.getBoundingClientRect();
    splitSlider.value = `${(100 * (clientX - left)) / width}`;
    splitSlider.dispatchEvent(new Event("input"));
  };
  const probeFile = new File([], "a.png", { type: "image/png" });
  getElement("share").hidden = !navigator.canShare?.({ files: [probeFile] });
}

/** Clears the comparison, and makes taps resolve regions of `source`. Without one, releases the previous. */
export function setZoomSource(source?: ZoomSource): void {
  latestCenter = undefined;
  setZoomState("empty", "");
  getElement("save").onclick = getElement("share").onclick = null;
  getElement("reference-button").onclick = async ({ clientX, clientY, detail: clickCount }) => {
    if (!source) return;
    const { left, top, width, height } = referenceCanvas.getBoundingClientRect();
    // Keyboard activation has a click count of 0 and no position.
    const [xFraction, yFraction] = clickCount
      ? [(clientX - left) / width, (clientY - top) / height]
      : [0.5, 0.5];
    const center: Point = [
      Math.floor(xFraction * referenceCanvas.width),
      Math.floor(yFraction * referenceCanvas.height),
    ];
    latestCenter = center;
    showPreview(center);
    await activeRequest;
    if (latestCenter === center) activeRequest = showResolvedRegion(source, center).catch(reportFailure);
  };
}

/** Sets the zoom panel's CSS state and text. Save and Share are enabled only when "done". */
function setZoomState(state: "empty" | "pending" | "done", statusText: string, verdictText = ""): void {
  getElement("viewer").dataset.zoom = state;
  getElement("zoom-verdict").textContent = verdictText;
  getElement("zoom-status").textContent = statusText;
  getElement<HTMLFieldSetElement>("zoom-actions").disabled = state !== "done";
}

/** Clears the zoom panel, and shows `error` as a notice. */
function reportFailure(error: unknown): void {
  setZoomState("empty", "");
  showError(error);
}

/** Outlines the region around `center`, and shows the browser's own upscaling of it as a placeholder. */
function showPreview(center: Point): void {
  const size = [referenceCanvas.width, referenceCanvas.height];
  const [x, y] = center.map((coordinate, axis) =>
    Math.min(Math.max(coordinate - REGION_SIDE / 2, 0), size[axis] - REGION_SIDE),
  );
  const [left, width] = [x, REGION_SIDE].map((length) => `${(100 * length) / size[0]}%`);
  const [top, height] = [y, REGION_SIDE].map((length) => `${(100 * length) / size[1]}%`);
  Object.assign(getElement("region-outline").style, { left, top, width, height });
  beforeCanvas
    .getContext("2d")
    ?.drawImage(
      referenceCanvas,
      x,
      y,
      REGION_SIDE,
      REGION_SIDE,
      0,
      0,
      beforeCanvas.width,
      beforeCanvas.height,
    );
  setZoomState("pending", "Merging…");
}

/** Super-resolves the region around `center` and displays it, unless a later request has superseded it. */
async function showResolvedRegion(
  { frames, analysis, fileStem, onVerdict }: ZoomSource,
  center: Point,
): Promise<void> {
  const startMs = performance.now();
  const region = await (await loadInferenceWorker()).resolveRegion(frames, analysis, center);
  if (latestCenter !== center) return;
  beforeCanvas.getContext("2d")?.putImageData(region.before, 0, 0);
  afterCanvas.getContext("2d")?.putImageData(region.after, 0, 0);
  const pngPromise = loadEncodingWorker().then((worker) => worker.encodePng(region.after));
  const createFile = async () =>
    new File([await pngPromise], `${fileStem}-${region.corner.join("-")}.png`, { type: "image/png" });
  getElement("save").onclick = async () => downloadFile(await createFile());
  getElement("share").onclick = async () =>
    navigator.share({ files: [await createFile()] }).catch((error) => {
      if (error.name !== "AbortError") throw error;
    });
  const frameCount = region.frameIndices.length;
  const summary = frameCount > 1 ? `${frameCount} frames merged` : "One frame only";
  const { duration: durationMs } = performance.measure("resolve-region", { start: startMs });
  setZoomState("done", `${summary}, ${(durationMs / 1000).toFixed(1)} s`, getVerdictMessage(region));
  onVerdict(region.verdict);
}
