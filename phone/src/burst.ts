// The in-memory representation of a burst, which the user interface calls a "shot".

/** A position in pixels. */
export type Point = [x: number, y: number];

/** An image's dimensions in pixels. */
export type Size = [width: number, height: number];

/** A timestamp, and the angular rates about the phone's x, y and z axes in radians per second. */
export type GyroSample = [timeSeconds: number, gx: number, gy: number, gz: number];

/** One image of a burst. */
export interface Frame {
  /** Raw row-major RGBA. The browser may page a blob to disk, and a crop reads only its own rows. */
  pixels: Blob;
  size: Size;
  /** The green channel resized to 176x176, for global alignment. */
  thumbnail: Uint8Array;
  /** Capture time: on the gyroscope's clock for the camera, or the media time for a video file. */
  timeSeconds?: number;
}

/** Equally sized frames of one scene, in capture order. */
export interface Burst {
  frames: Frame[];
  gyroSamples: GyroSample[];
  exposureSeconds?: number;
  /** Index of the reference frame. It is set for a burst from the gallery or from a video. */
  referenceIndex?: number;
}

/** Where a new burst's frames came from. */
export type BurstSource = "camera" | "photos" | "video";

/** The number of frames that are captured or imported for one burst, if memory allows. Chosen. */
export const MAX_FRAME_COUNT = 20;
/** Limit on a burst's RGBA pixels. It holds 20 frames of 2560x1920, 12 of 4K, or 8 of 12 megapixels. Chosen. */
const MAX_BURST_BYTES = 400e6;
/** Fewer frames rarely add detail, so this count takes precedence over the limit in bytes. Chosen. */
const MIN_FRAME_LIMIT = 4;
const BYTES_PER_PIXEL = 4;

/** Returns how many frames of this size one burst may hold. */
export function getMaxFrameCount([width, height]: Size): number {
  const frameCount = Math.floor(MAX_BURST_BYTES / (BYTES_PER_PIXEL * width * height));
  return Math.min(Math.max(frameCount, MIN_FRAME_LIMIT), MAX_FRAME_COUNT);
}

/** Returns whether two frames have equal dimensions. */
export const hasSameSize = (first: Frame, second: Frame) =>
  first.size[0] === second.size[0] && first.size[1] === second.size[1];
