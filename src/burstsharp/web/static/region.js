/** @file The selected part of a frame: a box, or a quadrilateral to rectify. */

import { clamp } from "./dom.js";

/**
 * Positions are in frame pixels from the frame's outer corner, so pixel j is centered on j + 0.5.
 * @typedef {object} Region
 * @property {Box} box The box, or the bounding box of `corners`.
 * @property {Point[] | null} corners Four points, in order from the output's top left. Null for a box.
 */

const MIN_BOX_SIDE_LENGTH = 8; // Frame pixels; the smallest `roi` that the server accepts.
const PIXEL_CENTER = 0.5; // The server centers pixel j on position j.

const roundToTenth = (value) => Math.round(10 * value) / 10;

/** Return the region of `box`, rounded to integers, with the minimum side length, and moved inside the frame. */
export function createBoxRegion(box, frameSize) {
  const size = frameSize.map((limit, axis) => clamp(Math.round(box[axis + 2]), MIN_BOX_SIDE_LENGTH, limit));
  const position = frameSize.map((limit, axis) => clamp(Math.round(box[axis]), 0, limit - size[axis]));
  return { box: [...position, ...size], corners: null };
}

/** Return the region of a quadrilateral, with each corner moved inside the frame. */
export function createCornerRegion(points, frameSize) {
  const corners = points.map((point) => point.map((value, axis) => clamp(roundToTenth(value), 0, frameSize[axis])));
  const low = [0, 1].map((axis) => Math.min(...corners.map((corner) => corner[axis])));
  const size = low.map((value, axis) => Math.max(...corners.map((corner) => corner[axis])) - value);
  return { ...createBoxRegion([...low, ...size], frameSize), corners };
}

/** Return the four corners of a box or a quadrilateral, from the top left. */
export function getCorners({ box: [x, y, width, height], corners }) {
  return corners ?? [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
}

/** Return `region` with each corner mapped by `mapPoint`. A box becomes the bounding box of its mapped corners. */
function mapRegion(region, mapPoint, frameSize) {
  const mapped = createCornerRegion(getCorners(region).map(mapPoint), frameSize);
  return region.corners ? mapped : { ...mapped, corners: null };
}

/** Return `region`, moved and stretched so that its bounding box becomes `box`, constrained to the frame. */
export function fitRegionToBox(region, box, frameSize) {
  const [source, target] = [region.box, createBoxRegion(box, frameSize).box];
  const mapPoint = (point) =>
    point.map((value, axis) => target[axis] + ((value - source[axis]) * target[axis + 2]) / source[axis + 2]);
  return mapRegion(region, mapPoint, frameSize);
}

/** Return `region` in another frame, given the server's 3x3 `homography` to that frame, by rows. */
export function transformRegion(region, homography, frameSize) {
  const mapPoint = ([x, y]) => {
    const [u, v, w] = homography.map((row) => row[0] * (x - PIXEL_CENTER) + row[1] * (y - PIXEL_CENTER) + row[2]);
    return [u / w + PIXEL_CENTER, v / w + PIXEL_CENTER];
  };
  return mapRegion(region, mapPoint, frameSize);
}

/** Return the `roi` and `rectify` fields of a "resolve" request. A null region is the whole picture. */
export function serializeRegion(region) {
  const rectify = region?.corners?.map((corner) => corner.map((value) => roundToTenth(value - PIXEL_CENTER))) ?? null;
  return { roi: rectify ? null : (region?.box ?? null), rectify };
}

/** Format a box as `40×24 at 10, 20`. */
export const formatBox = ([x, y, width, height]) => `${width}×${height} at ${x}, ${y}`;
