// Frame capture from a playing video element, whose source is the camera or a file.
import { type Frame, getMaxFrameCount, hasSameSize } from "./burst";
import { readVideoFrame } from "./pixels";
import { importFrame } from "./workers";

/** The capture ends if no frame arrives for this long. Chosen. */
const FRAME_TIMEOUT_MS = 3000;
/** Limit on frames awaiting import. It bounds memory; on a slow phone the burst takes longer. Chosen. */
const MAX_PENDING_FRAME_COUNT = 3;
/** Fraction of the requested interval that counts as having elapsed, since frame times jitter. Chosen. */
const MIN_INTERVAL_FRACTION = 0.9;

interface CaptureOptions {
  /** Target time between frames. By default, every frame is taken. */
  intervalSeconds?: number;
  /** Called after each frame with the completed fraction, in (0, 1]. */
  onProgress?: (fraction: number) => void;
  signal?: AbortSignal;
}

/** Waits for the next presented frame and returns its metadata, or undefined at the end, an error or timeout. */
export async function waitForNextFrame(video: HTMLVideoElement) {
  const { promise, resolve } = Promise.withResolvers<VideoFrameCallbackMetadata | undefined>();
  const listenerController = new AbortController();
  video.requestVideoFrameCallback((_, metadata) => resolve(metadata));
  for (const eventName of ["ended", "error"])
    video.addEventListener(eventName, () => resolve(undefined), { signal: listenerController.signal });
  setTimeout(resolve, FRAME_TIMEOUT_MS);
  return promise.finally(() => listenerController.abort());
}

/**
 * Captures {@link getMaxFrameCount} frames from `video`, or fewer if it ends, fails or stalls.
 *
 * @returns The frames that have the size of the first.
 */
export async function captureFrames(
  video: HTMLVideoElement,
  { intervalSeconds = 0, onProgress, signal }: CaptureOptions,
): Promise<Frame[]> {
  const maxFrameCount = getMaxFrameCount([video.videoWidth, video.videoHeight]);
  const framePromises: Promise<Frame>[] = [];
  let previousSeconds = -Infinity;
  while (framePromises.length < maxFrameCount) {
    await framePromises[framePromises.length - MAX_PENDING_FRAME_COUNT];
    const metadata = !video.ended && !video.error && (await waitForNextFrame(video));
    signal?.throwIfAborted();
    if (!metadata) break;
    const timeSeconds = video.srcObject
      ? (metadata.captureTime ?? metadata.presentationTime) / 1000
      : metadata.mediaTime;
    if (timeSeconds <= previousSeconds + MIN_INTERVAL_FRACTION * intervalSeconds) continue;
    const image = await readVideoFrame(video).catch((error) => {
      // A stream that has just started may report a frame before it has one.
      if (error.name !== "InvalidStateError") throw error;
    });
    if (!image) continue;
    previousSeconds = timeSeconds;
    framePromises.push(importFrame(image, timeSeconds));
    onProgress?.(framePromises.length / maxFrameCount);
  }
  const frames = await Promise.all(framePromises);
  // Rotating the phone during the burst swaps width and height.
  return frames.filter((frame) => hasSameSize(frame, frames[0]));
}
