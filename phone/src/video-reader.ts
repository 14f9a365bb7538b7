// Random access to the frames of a video file, which may be truncated or may not state its duration.
import { type Burst, type Frame, getMaxFrameCount, hasSameSize } from "./burst";
import { captureFrames, waitForNextFrame } from "./capture";
import { readVideoFrame } from "./pixels";
import { importFrame } from "./workers";

/** Loading or seeking counts as failed after this long. Chosen. */
const MEDIA_TIMEOUT_MS = 15_000;
/** Playback is slowed so that no frame is skipped while the previous one is imported. Chosen. */
const CAPTURE_PLAYBACK_RATE = 0.25;
/** Exceeds the rounding of timestamps, which is 1 ms in WebM, and is below a frame interval at 240 Hz. */
const TIME_TOLERANCE_SECONDS = 0.002;
/** Exceeds any video's duration. Seeking to it makes the browser find the end of the file. */
const UNBOUNDED_SEEK_SECONDS = 1e9;
/** The end of a truncated video is located to 1/128 of its stated duration. Chosen. */
const BISECTION_STEP_COUNT = 7;
/** A decoder reads a few frames ahead, so it can fail after a seek this close to a truncation. Chosen. */
const READ_AHEAD_SECONDS = 0.2;

/** Reads video files through a video element, which also displays the current frame. */
export class VideoReader {
  /** Media time of the frame that the element presented last. */
  #frameSeconds = 0;
  /** Whether a frame was presented since the last seek started. */
  #isFrameCurrent = false;
  /** The position of the last seek, and its outcome. Playback and a new file reset it. */
  #lastSeek: { seconds: number; outcome: Promise<boolean> } | undefined;
  /** The last position that can be decoded. */
  endSeconds = 0;
  /** Whether decoding fails before the duration that the file states. */
  isTruncated = false;

  /** @param onFrame - Called with the media time of each frame that `video` presents. */
  constructor(
    private readonly video: HTMLVideoElement,
    onFrame: (seconds: number) => void,
  ) {
    const trackFrame: VideoFrameRequestCallback = (_, { mediaTime }) => {
      [this.#frameSeconds, this.#isFrameCurrent] = [mediaTime, true];
      onFrame(mediaTime);
      video.requestVideoFrameCallback(trackFrame);
    };
    video.requestVideoFrameCallback?.(trackFrame);
  }

  /** Loads `file`, and finds how much of it can be decoded. Rejects if no frame can. */
  async open(file: File, signal: AbortSignal): Promise<void> {
    URL.revokeObjectURL(this.video.src);
    this.video.src = URL.createObjectURL(file);
    this.#lastSeek = undefined;
    const isPlayable = (await this.#waitForEvent("loadedmetadata")) && this.video.videoWidth > 0;
    signal.throwIfAborted();
    if (!isPlayable || !(await this.seek(0)))
      throw new Error(
        `${file.name} is not a video that this browser can play, or is damaged. Try H.264 in MP4.`,
      );
    signal.throwIfAborted();
    this.isTruncated = !(await this.seek(UNBOUNDED_SEEK_SECONDS));
    signal.throwIfAborted();
    this.endSeconds = this.isTruncated ? await this.#findDecodableEnd(signal) : this.video.currentTime;
  }

  /** Displays the frame at `seconds`, and returns whether it could be decoded. */
  seek(seconds: number): Promise<boolean> {
    if (this.#lastSeek?.seconds !== seconds || this.video.error)
      this.#lastSeek = { seconds, outcome: this.#startSeek(seconds) };
    return this.#lastSeek.outcome;
  }

  /** Reads the frame at `seconds` as a burst's reference, and the frames around it. Undefined if it fails. */
  async readBurst(seconds: number, signal: AbortSignal): Promise<Burst | undefined> {
    const referenceSeconds = await this.#findFrameTime(seconds, signal);
    if (referenceSeconds === undefined) return undefined;
    const reference = await importFrame(await readVideoFrame(this.video), referenceSeconds);
    const neighborCount = getMaxFrameCount(reference.size) - 1;
    const startSeconds = await this.#findBurstStart(referenceSeconds, neighborCount, signal);
    const neighbors = (await this.#readFramesFrom(startSeconds, signal))
      .filter((frame) => hasSameSize(frame, reference))
      .filter(({ timeSeconds = 0 }) => Math.abs(timeSeconds - referenceSeconds) > TIME_TOLERANCE_SECONDS)
      .slice(0, neighborCount);
    const referenceIndex = neighbors.filter(({ timeSeconds = 0 }) => timeSeconds < referenceSeconds).length;
    return { frames: neighbors.toSpliced(referenceIndex, 0, reference), gyroSamples: [], referenceIndex };
  }

  /** Returns the time at which a burst starts that is centered on the reference, as far as the video allows. */
  async #findBurstStart(referenceSeconds: number, neighborCount: number, signal: AbortSignal) {
    const previousSeconds = await this.#findFrameTime(referenceSeconds - 2 * TIME_TOLERANCE_SECONDS, signal);
    const intervalSeconds = referenceSeconds - (previousSeconds ?? referenceSeconds);
    const centeredSeconds = referenceSeconds - Math.floor(neighborCount / 2) * intervalSeconds;
    const latestSeconds = this.endSeconds - (neighborCount + 1) * intervalSeconds;
    return Math.max(Math.min(centeredSeconds, latestSeconds), 0);
  }

  /** Reads the frame at `seconds`, and captures the frames after it during slow playback. */
  async #readFramesFrom(seconds: number, signal: AbortSignal): Promise<Frame[]> {
    const firstSeconds = await this.#findFrameTime(seconds, signal);
    if (firstSeconds === undefined) return [];
    const firstFrame = await importFrame(await readVideoFrame(this.video), firstSeconds);
    signal.throwIfAborted();
    if (this.video.ended) return [firstFrame]; // `play` would restart the video.
    this.#lastSeek = undefined;
    this.video.playbackRate = CAPTURE_PLAYBACK_RATE;
    // After a decoding error the promise may never settle, so the frames are awaited instead.
    this.video.play().catch(() => {});
    signal.addEventListener("abort", () => this.video.pause());
    const frames = await captureFrames(this.video, { signal }).finally(() => this.video.pause());
    return [firstFrame, ...frames.filter(({ timeSeconds = 0 }) => timeSeconds > firstSeconds)];
  }

  /** Displays the frame at `seconds` and returns its own media time, or undefined if it cannot be decoded. */
  async #findFrameTime(seconds: number, signal: AbortSignal): Promise<number | undefined> {
    signal.throwIfAborted();
    const isDecoded = await this.seek(seconds);
    // The frame's callback may follow the "seeked" event. It may be omitted if the frame is unchanged.
    if (isDecoded && !this.#isFrameCurrent) await waitForNextFrame(this.video);
    signal.throwIfAborted();
    return isDecoded ? this.#frameSeconds : undefined;
  }

  /** Returns the last position of a truncated video that can be decoded, by bisection. */
  async #findDecodableEnd(signal: AbortSignal): Promise<number> {
    let [validSeconds, invalidSeconds] = [0, Math.min(this.video.duration, UNBOUNDED_SEEK_SECONDS)];
    for (let step = 0; step < BISECTION_STEP_COUNT; step++) {
      const seconds = (validSeconds + invalidSeconds) / 2;
      if (await this.seek(seconds)) validSeconds = seconds;
      else invalidSeconds = seconds;
      signal.throwIfAborted();
    }
    return Math.max(validSeconds - READ_AHEAD_SECONDS, 0);
  }

  /** Seeks, and repeats a failed attempt on a reloaded element, which is otherwise unusable after an error. */
  async #startSeek(seconds: number): Promise<boolean> {
    const isSuperseded = () => this.#lastSeek?.seconds !== seconds;
    // The error may belong to an earlier position, from which the decoder was still reading ahead.
    if (await this.#setPosition(seconds)) return true;
    if (!isSuperseded() && this.video.error) {
      this.video.load();
      if (!(await this.#waitForEvent("loadedmetadata"))) return false;
      if (!isSuperseded()) return this.#setPosition(seconds);
    }
    return isSuperseded() ? (this.#lastSeek?.outcome ?? false) : false;
  }

  async #setPosition(seconds: number): Promise<boolean> {
    if (this.video.error) return false;
    this.#isFrameCurrent = false;
    this.video.currentTime = Math.max(seconds + TIME_TOLERANCE_SECONDS, 0);
    return this.#waitForEvent("seeked");
  }

  /** Resolves to true at the element's next event of this name, or to false at an error or on timeout. */
  async #waitForEvent(eventName: "loadedmetadata" | "seeked"): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const listenerController = new AbortController();
    const options = { signal: listenerController.signal };
    this.video.addEventListener(eventName, () => resolve(true), options);
    this.video.addEventListener("error", () => resolve(false), options);
    setTimeout(() => resolve(false), MEDIA_TIMEOUT_MS);
    return promise.finally(() => listenerController.abort());
  }
}
