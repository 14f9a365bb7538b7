// Burst analysis and 4x super-resolution of one region. Like burstsharp/mobile/pipeline.py, this module only
// crops windows and passes tensors between the graphs. burstsharp/training/phone documents them.
import { Tensor } from "onnxruntime-web/wasm";
import type { Burst, Frame, Point, Size } from "./burst";
import { CONSTANTS } from "./constants";
import { loadSession, runGraph, type TensorMap, toNumbers } from "./graphs";

/** Side length of a search window and of an alignment thumbnail, in pixels. */
const WINDOW_SIDE = CONSTANTS.windowSide;
const RGBA_CHANNEL_COUNT = 4;
/** Two thumbnails with a lower correlation after alignment show different scenes. Chosen. */
const MIN_RELATED_CORRELATION = 0.5;
/** The gallery stores this many pixels of a burst, which are 8 frames of 1920x1080. Chosen. */
const MAX_STORED_PIXEL_COUNT = 17e6;
/** It stores this many usable frames, however large they are. Chosen. */
const MIN_STORED_FRAME_COUNT = 4;

/** What merging achieved in a region: finer detail, only less noise, or nothing. The desktop's classes. */
export type Verdict = "detail" | "denoised" | "single-frame";

/** Thrown for photos that show different scenes. Only `name` and `message` survive the worker's boundary. */
export class UnrelatedFramesError extends Error {
  override name = "UnrelatedFramesError";
}

/** The results that all regions of a burst share. */
export interface BurstAnalysis {
  referenceIndex: number;
  /** "none", "shaken", "dark" or "still". */
  adviceCode: string;
  /** Indices of the frames to store in the gallery, the reference first. */
  selectedIndices: number[];
  /** Each frame's translation from frame 0 in whole pixels, flattened: dx0, dy0, dx1, dy1, and so on. */
  globalShifts: number[];
}

/** One super-resolved region. */
export interface ResolvedRegion {
  /** The region's top-left corner, in pixels of the reference frame. */
  corner: Point;
  /** Indices of the merged frames, the reference first. */
  frameIndices: number[];
  verdict: Verdict;
  /** The finest frequency that the frames resolve, over the reference's. At least 1. */
  resolutionGain: number;
  /** The reference's region, upsampled bicubically. */
  before: ImageData;
  /** The merged region. */
  after: ImageData;
}

/** Creates the sessions of all imaging graphs, so that the first burst does not wait for them. */
export async function preloadGraphs(): Promise<void> {
  for (const graphName of ["thumbnail", "track", "place", "judge", "select", "merge", "show"])
    await loadSession(graphName);
}

/** Creates a frame, with its alignment thumbnail, from row-major RGBA pixels. */
export async function createFrame(rgba: ArrayBuffer, size: Size, timeSeconds?: number): Promise<Frame> {
  const [width, height] = size;
  const { thumbnail } = await runGraph("thumbnail", {
    frame: new Tensor(new Uint8Array(rgba), [height, width, RGBA_CHANNEL_COUNT]),
  });
  return { pixels: new Blob([rgba]), size, thumbnail: thumbnail.data as Uint8Array, timeSeconds };
}

/**
 * Estimates the frames' global shifts, and selects the advice, the frames to save and, if unset, the reference.
 *
 * @throws {@link UnrelatedFramesError} if the burst has neither times nor a reference, and no two consecutive
 * frames show the same scene.
 */
export async function analyzeBurst(burst: Burst): Promise<BurstAnalysis> {
  const { frames, exposureSeconds = 0 } = burst;
  const [width, height] = frames[0].size;
  const isPhotoImport = burst.referenceIndex === undefined && frames[0].timeSeconds === undefined;
  if (isPhotoImport && frames.length > 1 && !(await hasRelatedPair(frames)))
    throw new UnrelatedFramesError("These photos show different scenes. Choose several of the same view.");
  const globalMotion = await trackFrames(frames);
  const globalShifts = toNumbers(globalMotion.drifts);
  const center: Point = [width >> 1, height >> 1];
  const startSeconds = frames[0].timeSeconds ?? 0;
  const assessment = await runGraph("judge", {
    ...globalMotion,
    ...(await cropWindows(frames, globalShifts, 0, center)),
    times: new Tensor(Float32Array.from(frames, ({ timeSeconds = 0 }) => timeSeconds - startSeconds)),
    exposure: new Tensor(Float32Array.of(exposureSeconds)),
  });
  const referenceIndex = burst.referenceIndex ?? toNumbers(assessment.reference)[0];
  const crops = await cropWindows(frames, globalShifts, referenceIndex, center);
  return {
    referenceIndex,
    adviceCode: CONSTANTS.advice[toNumbers(assessment.advice)[0]],
    selectedIndices: await selectFramesToStore(crops, frames[0].size),
    globalShifts,
  };
}

/** Runs the "track" graph, which aligns the thumbnails of `frames` to the first. */
function trackFrames(frames: Frame[]): Promise<TensorMap> {
  const thumbnails = frames.map(({ thumbnail }) => thumbnail);
  return runGraph("track", {
    thumbnails: stackImages(thumbnails, [WINDOW_SIDE, WINDOW_SIDE]),
    size: toInt32Tensor(frames[0].size),
  });
}

/** Returns whether any two consecutive frames show the same scene. */
async function hasRelatedPair(frames: Frame[]): Promise<boolean> {
  for (let index = 1; index < frames.length; index++) {
    const { match } = await trackFrames(frames.slice(index - 1, index + 1));
    if (toNumbers(match)[1] > MIN_RELATED_CORRELATION) return true;
  }
  return false;
}

/** Super-resolves at 4x the 112x112 region around `center`, a pixel of the reference, from all usable frames. */
export async function resolveRegion(
  frames: Frame[],
  { globalShifts, referenceIndex }: BurstAnalysis,
  center: Point,
): Promise<ResolvedRegion> {
  const crops = await cropWindows(frames, globalShifts, referenceIndex, center);
  const selection = await runGraph("select", crops);
  const result = await runGraph("merge", { ...crops, ...selection });
  const { before, after } = await runGraph("show", { ...selection, ...result });
  return {
    corner: toNumbers(crops.box) as Point,
    frameIndices: toNumbers(result.used),
    verdict: CONSTANTS.verdicts[toNumbers(result.verdict)[0]] as Verdict,
    resolutionGain: toNumbers(result.gain)[0],
    before: convertToImageData(before),
    after: convertToImageData(after),
  };
}

/**
 * Crops from every frame the search window around `center`, a pixel of the reference.
 *
 * @returns The outputs of the "place" graph, the frame's `size`, and `windows`, the reference first.
 */
async function cropWindows(
  frames: Frame[],
  globalShifts: number[],
  referenceIndex: number,
  center: Point,
): Promise<TensorMap> {
  const size = toInt32Tensor(frames[0].size);
  const locations = await runGraph("place", {
    size,
    point: toInt32Tensor(center),
    reference: toInt32Tensor([referenceIndex]),
    drifts: toInt32Tensor(globalShifts).reshape([frames.length, 2]),
  });
  const corners = toNumbers(locations.corners);
  const windows = await Promise.all(
    toNumbers(locations.order).map((frameIndex, position) =>
      cropWindow(frames[frameIndex], corners[2 * position], corners[2 * position + 1]),
    ),
  );
  return {
    ...locations,
    size,
    windows: stackImages(windows, [WINDOW_SIDE, WINDOW_SIDE, RGBA_CHANNEL_COUNT]),
  };
}

/** Crops the RGBA window whose top-left corner is (`left`, `top`), replicating the frame's edge pixels. */
async function cropWindow({ pixels, size: [width, height] }: Frame, left: number, top: number) {
  const clampIndex = (index: number, length: number) => Math.min(Math.max(index, 0), length - 1);
  const [firstRow, lastRow] = [clampIndex(top, height), clampIndex(top + WINDOW_SIDE - 1, height)];
  const rowBytes = RGBA_CHANNEL_COUNT * width;
  const rows = new Uint32Array(
    await pixels.slice(rowBytes * firstRow, rowBytes * (lastRow + 1)).arrayBuffer(),
  );
  const crop = new Uint32Array(WINDOW_SIDE * WINDOW_SIDE);
  for (let y = 0; y < WINDOW_SIDE; y++) {
    const rowOffset = (clampIndex(top + y, height) - firstRow) * width;
    for (let x = 0; x < WINDOW_SIDE; x++)
      crop[y * WINDOW_SIDE + x] = rows[rowOffset + clampIndex(left + x, width)];
  }
  return new Uint8Array(crop.buffer);
}

/** Stacks `images`, each of shape `imageShape`, along a new first axis. */
function stackImages(images: Uint8Array[], imageShape: number[]): Tensor {
  const data = new Uint8Array(images.length * images[0].length);
  for (const [index, image] of images.entries()) data.set(image, index * image.length);
  return new Tensor(data, [images.length, ...imageShape]);
}

/** Selects the usable frames nearest in time to the reference, which is first, up to the storage limit. */
async function selectFramesToStore(crops: TensorMap, [width, height]: Size): Promise<number[]> {
  const frameOrder = toNumbers(crops.order);
  const getDistance = (frameIndex: number) => Math.abs(frameIndex - frameOrder[0]);
  return toNumbers((await runGraph("select", crops)).chosen)
    .map((position) => frameOrder[position])
    .sort((first, second) => getDistance(first) - getDistance(second))
    .slice(0, Math.max(Math.floor(MAX_STORED_PIXEL_COUNT / (width * height)), MIN_STORED_FRAME_COUNT));
}

/** Copies a uint8 tensor of shape (height, width, 4) to an `ImageData`. */
function convertToImageData({ data, dims: [, width] }: Tensor): ImageData {
  return new ImageData(new Uint8ClampedArray(data as Uint8Array), width);
}

const toInt32Tensor = (values: number[]) => new Tensor(Int32Array.from(values));
