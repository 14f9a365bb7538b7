// The camera screen: the viewfinder and the shutter button.
import { playChirp, startAudioSession } from "./audio";
import type { Burst } from "./burst";
import { getExposureSeconds, requestCameraStream, setCameraModes } from "./camera-track";
import { captureFrames } from "./capture";
import { clearNotice } from "./feedback";
import { recordGyroscope, requestGyroscopePermission } from "./gyroscope";
import { getCurrentScreen, SCREEN_CHANGE_EVENT } from "./navigation";
import { getElement, getTimeSeconds, sleepSeconds } from "./page";
import { getSelectedTone } from "./tone";
import { closeBurst, openNewBurst } from "./viewer";
import { loadWorkers } from "./workers";

/** Delay before the first frame, for the tap's vibration to decay and the lens to start moving. Chosen. */
const SHUTTER_DELAY_SECONDS = 0.3;
/** A stream that ends this soon after an automatic restart is not restarted again. Chosen. */
const MIN_RESTART_INTERVAL_SECONDS = 60;
const STREAM_ENDED_MESSAGE = "The camera stopped. Close other apps that use it, and try again.";
/** User-facing messages, by the name of the error that starting the camera raises. */
const CAMERA_ERROR_MESSAGES: Record<string, string> = {
  NotAllowedError:
    "The camera is blocked. Allow it in this site's settings, or open photos from the library.",
  NotFoundError: "This device has no camera. You can still open photos or a video from the library.",
  NotReadableError: "Another app is using the camera. Close it, and try again.",
  TypeError: "Browsers offer the camera only over HTTPS. Open this page at an https:// address.",
};

const viewfinder = getElement<HTMLVideoElement>("viewfinder");
const shutterButton = getElement<HTMLButtonElement>("shutter");
/** Defined while the camera screen is visible. Aborting it stops the stream, even one that is still opening. */
let streamController: AbortController | undefined;
let lastRestartSeconds = -Infinity;

/** Registers the camera screen's event handlers. */
export function initializeCamera(): void {
  addEventListener(SCREEN_CHANGE_EVENT, updateStreamState);
  document.addEventListener("visibilitychange", updateStreamState);
  getElement("retry-camera").onclick = restartStream;
  viewfinder.onplaying = () => (shutterButton.disabled = false);
  viewfinder.onresize = () =>
    (getElement("camera-size").textContent = viewfinder.videoWidth
      ? `${viewfinder.videoWidth}×${viewfinder.videoHeight}`
      : "");
  shutterButton.onclick = async () => {
    clearNotice();
    closeBurst();
    getElement("camera").inert = true;
    const burst = await captureBurst().finally(() => {
      getElement("camera").inert = false;
      getElement("camera-hint").textContent = "";
      shutterButton.style.removeProperty("--progress");
    });
    viewfinder.pause(); // Frees the CPU for inference.
    await openNewBurst(burst, "camera").finally(() => getCurrentScreen() === "camera" && restartStream());
  };
}

/** Starts the camera stream if the camera screen is visible, and stops it otherwise. */
function updateStreamState(): void {
  if (getCurrentScreen() !== "camera" || document.hidden) stopStream();
  else if (!streamController) {
    streamController = new AbortController();
    void openStream(streamController.signal);
  }
}

function stopStream(): void {
  shutterButton.disabled = true;
  streamController?.abort();
  streamController = undefined;
}

function restartStream(): void {
  stopStream();
  updateStreamState();
}

/** Attaches the rear camera to the viewfinder until `signal` is aborted. On failure, displays the cause. */
async function openStream(signal: AbortSignal): Promise<void> {
  getElement("camera-error").hidden = true;
  try {
    const stream = await requestCameraStream();
    const [track] = stream.getVideoTracks();
    if (signal.aborted) return track.stop();
    signal.onabort = () => track.stop();
    track.addEventListener("ended", handleStreamEnd, { signal });
    viewfinder.srcObject = stream;
  } catch (error) {
    const { name, message } = error as Error;
    if (!signal.aborted)
      showCameraError(CAMERA_ERROR_MESSAGES[name] ?? `The camera did not start: ${message}`);
  }
}

/** Restarts a stream that the system ended. If that happens repeatedly, leaves the restart to the user. */
function handleStreamEnd(): void {
  if (getTimeSeconds() - lastRestartSeconds < MIN_RESTART_INTERVAL_SECONDS) {
    stopStream();
    showCameraError(STREAM_ENDED_MESSAGE);
    return;
  }
  lastRestartSeconds = getTimeSeconds();
  restartStream();
}

/** Replaces the viewfinder's image with `text` and the retry button. */
function showCameraError(text: string): void {
  viewfinder.srcObject = null;
  getElement("camera-size").textContent = "";
  getElement("camera-error-text").textContent = text;
  getElement("camera-error").hidden = false;
}

/** Captures frames and gyroscope samples, with the camera's settings locked and any selected tone playing. */
async function captureBurst(): Promise<Burst> {
  const [track] = (viewfinder.srcObject as MediaStream).getVideoTracks();
  const tone = getSelectedTone();
  const captureController = new AbortController();
  if (tone) startAudioSession(captureController.signal);
  await requestGyroscopePermission();
  try {
    getElement("camera-hint").textContent = "Getting ready";
    await loadWorkers();
    getElement("camera-hint").textContent = "Hold still";
    const gyroSamples = recordGyroscope(captureController.signal);
    const exposureSeconds = getExposureSeconds(track);
    await setCameraModes(track, "manual");
    const startSeconds = tone ? await playChirp(tone.chirp, captureController.signal) : getTimeSeconds();
    await sleepSeconds(startSeconds + SHUTTER_DELAY_SECONDS - getTimeSeconds());
    const frames = await captureFrames(viewfinder, {
      intervalSeconds: tone?.frameIntervalSeconds,
      onProgress: (fraction) => shutterButton.style.setProperty("--progress", `${fraction}`),
    });
    if (frames.length) return { frames, gyroSamples, exposureSeconds };
    restartStream(); // A muted track delivers no frames, but does not end.
    throw new Error("The camera sent no frames. Close other apps that use it, and try again.");
  } finally {
    captureController.abort();
    void setCameraModes(track, "continuous");
  }
}
