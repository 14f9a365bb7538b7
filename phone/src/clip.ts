// The clip screen, where the user selects the frame of a video that becomes a burst's reference.
import { clearNotice, showNotice, withProgress } from "./feedback";
import { formatMediaTime } from "./format";
import { getCurrentScreen, navigateTo, registerContentLoader, SCREEN_CHANGE_EVENT } from "./navigation";
import { getElement } from "./page";
import { VideoReader } from "./video-reader";
import { closeBurst, openNewBurst } from "./viewer";
import { loadWorkers } from "./workers";

const UNDECODABLE_MESSAGE = "The video is damaged at this moment. Choose another.";

const clipVideo = getElement<HTMLVideoElement>("clip-video");
const momentSlider = getElement<HTMLInputElement>("clip-moment");
const reader = new VideoReader(clipVideo, showFrameTime);
/** Identifies the open video in history entries. */
let clipId: number | undefined;

/** Registers the clip screen's event handlers. */
export function initializeClip(): void {
  momentSlider.oninput = showSelectedFrame;
  getElement("import-clip").onclick = importSelectedFrames;
  addEventListener(SCREEN_CHANGE_EVENT, () => getCurrentScreen() === "clip" && showSelectedFrame());
  registerContentLoader("clip", async (contentId) => {
    if (contentId !== clipId)
      throw new Error("The video is no longer open. Open it again to choose a moment.");
  });
}

/** Loads a video file into the clip screen, and navigates to it. */
export async function openClip(file: File): Promise<void> {
  clipId = undefined;
  await withProgress("Opening the video", (signal) => reader.open(file, signal), { isCancelable: true });
  Object.assign(momentSlider, { max: `${reader.endSeconds}`, value: "0" });
  showFrameTime(0);
  clipId = Date.now();
  navigateTo("clip", clipId);
  if (reader.isTruncated)
    showNotice(`${file.name} is cut short or damaged. It plays up to ${formatMediaTime(reader.endSeconds)}.`);
}

function showFrameTime(seconds: number): void {
  getElement("clip-time").textContent = momentSlider.ariaValueText = formatMediaTime(seconds);
}

async function showSelectedFrame(): Promise<void> {
  if (!(await reader.seek(momentSlider.valueAsNumber))) showNotice(UNDECODABLE_MESSAGE);
}

/** Opens as a burst the displayed frame and those around it. */
async function importSelectedFrames(): Promise<void> {
  clearNotice();
  closeBurst();
  const readBurst = async (signal: AbortSignal) => {
    await loadWorkers();
    return reader.readBurst(momentSlider.valueAsNumber, signal);
  };
  try {
    const burst = await withProgress("Reading the video", readBurst, { isCancelable: true });
    if (!burst) throw new Error(UNDECODABLE_MESSAGE);
    await openNewBurst(burst, "video");
  } finally {
    if (getCurrentScreen() === "clip") await showSelectedFrame();
  }
}
