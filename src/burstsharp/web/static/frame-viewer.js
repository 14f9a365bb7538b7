/** @file The frame viewer, in which the user selects a region by tap, drag or keyboard. */

import { CornerHandles } from "./corner-handles.js";
import { clamp, ensurePeriod, getElement } from "./dom.js";
import { createBoxRegion, createCornerRegion, fitRegionToBox, getCorners } from "./region.js";
import { TiledImage } from "./tiled-image.js";
import { DIRECTION_BY_KEY, Viewport, ZOOM_STEP } from "./viewport.js";

// These values are chosen.
const TAP_BOX_CANVAS_WIDTH = 140; // CSS pixels, before the limits below.
const TAP_BOX_WIDTH_LIMITS = [56, 96]; // Frame pixels. Wider boxes take longer to solve.
const TAP_BOX_WIDTH_MULTIPLE = 8; // Frame pixels.
const TAP_BOX_HEIGHT_RATIO = 3 / 4;
const MIN_OUTLINE_SIZE = 12; // CSS pixels, so that a box on a large frame stays visible.
const KEYBOARD_STEP = 20; // CSS pixels per arrow key press.
const SCROLL_MARGIN = 40; // CSS pixels between the box and the canvas edge, for keyboard navigation.

/** Displays one frame and the selected Region. */
export class FrameViewer {
  #viewport;
  #handles;
  #callbacks;
  #image = null;
  #selectedRegion = null;
  /** The region that is being dragged or moved by keyboard, until it is selected or discarded. */
  #pendingRegion = null;
  #isPanMode = false;
  /** Whether the region's corners have handles. A box stays a box until one of them is moved. */
  #isRectifying = false;

  /**
   * @param {object} callbacks
   * @param {(region: Region) => void} callbacks.onSelect Called when the user selects a region.
   * @param {(frameOffset: number) => void} callbacks.onStep Called with -1 or 1 by the previous and next frame keys.
   */
  constructor(callbacks) {
    this.#callbacks = callbacks;
    const canvas = getElement("frame-canvas");
    this.#viewport = new Viewport(canvas, {
      onDraw: (context) => this.#drawFrameAndRegion(context),
      onDragStart: (event, point) => (this.#isPanMode || event.shiftKey ? null : this.#createBoxDragHandler(point)),
      onTap: (point) => this.#handleTap(point),
    });
    this.#handles = new CornerHandles(this.#viewport, {
      onMove: (corners) => this.#setPendingRegion(createCornerRegion(corners, this.#viewport.imageSize)),
      onCommit: () => this.#selectPendingRegion(),
      onCancel: () => this.#setPendingRegion(null),
    });
    canvas.onkeydown = (event) => this.#handleKeyDown(event);
    canvas.onblur = () => this.#selectedRegion && this.#setPendingRegion(null);
    getElement("tool-box").onclick = () => this.#setPanMode(false);
    getElement("tool-pan").onclick = () => this.#setPanMode(true);
    getElement("tool-rectify").onclick = () => this.#toggleRectifying();
    getElement("zoom-in").onclick = () => this.#viewport.zoomBy(ZOOM_STEP);
    getElement("zoom-out").onclick = () => this.#viewport.zoomBy(1 / ZOOM_STEP);
    getElement("zoom-fit").onclick = () => this.#viewport.fitImage();
  }

  /** Reset the viewer for a burst whose frames are `frameSize` = [width, height] pixels. `region` may be null. */
  setSession(session, frameSize, region) {
    this.#image = new TiledImage(session, frameSize, () => this.#viewport.requestRedraw());
    this.#viewport.fitImage(frameSize);
    this.#setRectifying(Boolean(region?.corners));
    this.showRegion(region);
  }

  /** Load and display a frame, keeping the zoom and the region. */
  showFrame(frameIndex) {
    this.#image.loadFrame(frameIndex);
  }

  /** Show `region` as the selected one, and pan to it, without calling `onSelect`. */
  showRegion(region) {
    this.#selectedRegion = region;
    this.#setPendingRegion(null);
    if (region) this.#scrollBoxIntoView(region.box);
  }

  /** Make the selected region pending again, so that the user can check its position and select it. */
  unselectRegion() {
    this.#setPendingRegion(this.#selectedRegion);
    this.#selectedRegion = null;
  }

  /** The region whose outline is drawn, or null. */
  get #visibleRegion() {
    return this.#pendingRegion ?? this.#selectedRegion;
  }

  /** The visible region or, without one, the default box at the center of the canvas. */
  get #regionToEdit() {
    return this.#visibleRegion ?? this.#createCenteredBox(this.#viewport.mapPointToImage(this.#viewport.canvasCenter));
  }

  /** Set whether a drag pans the image or draws a box. */
  #setPanMode(isPanMode) {
    this.#isPanMode = isPanMode;
    getElement("tool-box").ariaPressed = String(!isPanMode);
    getElement("tool-pan").ariaPressed = String(isPanMode);
  }

  /** Show or hide the corner handles and the aspect ratio's field. */
  #setRectifying(isRectifying) {
    this.#isRectifying = isRectifying;
    getElement("tool-rectify").ariaPressed = String(isRectifying);
    getElement("rectify-options").hidden = !isRectifying;
    this.#viewport.requestRedraw();
  }

  /** Give the region handles, starting from a default box if there is none; or return to its bounding box. */
  #toggleRectifying() {
    this.#setRectifying(!this.#isRectifying);
    if (this.#isRectifying) this.#setPendingRegion(this.#selectedRegion ? null : this.#regionToEdit);
    else if (this.#selectedRegion?.corners) this.#selectRegion({ box: this.#selectedRegion.box, corners: null });
    else this.#setPendingRegion(null);
  }

  /** Draw the frame and the region's outline, dashed for a pending region, or show the frame's load error. */
  #drawFrameAndRegion(context) {
    const error = this.#image?.error;
    Object.assign(getElement("frame-error"), { hidden: !error, textContent: error ? ensurePeriod(error.message) : "" });
    this.#image?.drawFrame(context, this.#viewport);
    const region = error ? null : this.#visibleRegion;
    this.#handles.showCorners(region && this.#isRectifying ? getCorners(region) : null);
    if (!region) return;
    const [x, y, width, height] = this.#viewport.mapBoxToCanvas(region.box);
    const padding = Math.max(0, MIN_OUTLINE_SIZE - Math.max(width, height)) / 2;
    context.beginPath();
    if (region.corners) for (const corner of region.corners) context.lineTo(...this.#viewport.mapBoxToCanvas(corner));
    else context.rect(x - padding, y - padding, width + 2 * padding, height + 2 * padding);
    context.closePath();
    // A yellow line over a wider dark one is visible on any background.
    for (const [strokeStyle, lineWidth] of [["#000a", 4.5], ["#ffd83d", 2]]) {
      Object.assign(context, { strokeStyle, lineWidth, lineJoin: "round" });
      context.stroke();
      if (this.#pendingRegion) context.setLineDash([6, 4]);
    }
  }

  /** Return the region of the default 4:3 box around a frame position. Its size decreases as the zoom increases. */
  #createCenteredBox([x, y]) {
    const unroundedWidth = clamp(TAP_BOX_CANVAS_WIDTH / this.#viewport.zoom, ...TAP_BOX_WIDTH_LIMITS);
    const width = TAP_BOX_WIDTH_MULTIPLE * Math.round(unroundedWidth / TAP_BOX_WIDTH_MULTIPLE);
    const height = width * TAP_BOX_HEIGHT_RATIO;
    return createBoxRegion([x - width / 2, y - height / 2, width, height], this.#viewport.imageSize);
  }

  /** Replace the pending region, or discard it if `region` is null. */
  #setPendingRegion(region) {
    this.#pendingRegion = region;
    this.#viewport.requestRedraw();
  }

  /** Make `region` the selected region and call `onSelect`. */
  #selectRegion(region) {
    this.#selectedRegion = region;
    this.#setPendingRegion(null);
    this.#callbacks.onSelect(region);
  }

  /** Select the pending region, if there is one. */
  #selectPendingRegion() {
    if (this.#pendingRegion) this.#selectRegion(this.#pendingRegion);
  }

  /** Select the default box around a canvas point inside the frame. A tap that misses a handle keeps the corners. */
  #handleTap(point) {
    const position = this.#viewport.mapPointToImage(point);
    const isInsideFrame = position.every((value, axis) => value >= 0 && value <= this.#viewport.imageSize[axis]);
    if (this.#visibleRegion?.corners) this.#selectPendingRegion();
    else if (isInsideFrame) this.#selectRegion(this.#createCenteredBox(position));
  }

  /** Return a DragHandler that draws a box with one corner at the canvas point `startPoint`. */
  #createBoxDragHandler(startPoint) {
    const viewport = this.#viewport;
    const mapPointIntoFrame = (point) =>
      viewport.mapPointToImage(point).map((value, axis) => clamp(value, 0, viewport.imageSize[axis]));
    const [startX, startY] = mapPointIntoFrame(startPoint);
    return {
      onMove: (point) => {
        const [x, y] = mapPointIntoFrame(point);
        const box = [Math.min(x, startX), Math.min(y, startY), Math.abs(x - startX), Math.abs(y - startY)];
        this.#setPendingRegion(createBoxRegion(box, viewport.imageSize));
      },
      onEnd: () => this.#selectPendingRegion(),
      onCancel: () => this.#setPendingRegion(null),
    };
  }

  /** Handle the keys that move, resize and select the region, zoom, and change the frame. */
  #handleKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const viewport = this.#viewport;
    const region = this.#regionToEdit;
    const zoomToBox = (factor) => {
      viewport.zoomBy(factor);
      this.#scrollBoxIntoView(region.box);
    };
    const actionsByKey = {
      Enter: () => this.#selectRegion(region),
      " ": () => this.#selectRegion(region),
      Escape: () => this.#setPendingRegion(null),
      "+": () => zoomToBox(ZOOM_STEP),
      "=": () => zoomToBox(ZOOM_STEP),
      "-": () => zoomToBox(1 / ZOOM_STEP),
      0: () => viewport.fitImage(),
      ",": () => this.#callbacks.onStep(-1),
      ".": () => this.#callbacks.onStep(1),
    };
    if (event.key in DIRECTION_BY_KEY) this.#adjustRegion(region, DIRECTION_BY_KEY[event.key], event.shiftKey);
    else if (event.key in actionsByKey) actionsByKey[event.key]();
    else return;
    event.preventDefault();
  }

  /** Move `region`, or resize it if `isResize`, by one keyboard step along [dx, dy], and make it pending. */
  #adjustRegion(region, direction, isResize) {
    const step = Math.ceil(KEYBOARD_STEP / this.#viewport.zoom);
    const delta = isResize ? [0, 0, ...direction] : [...direction, 0, 0];
    const box = region.box.map((value, index) => value + step * delta[index]);
    this.#setPendingRegion(fitRegionToBox(region, box, this.#viewport.imageSize));
    this.#scrollBoxIntoView(this.#pendingRegion.box);
  }

  /** Pan by the smallest offset that puts `box` at least `SCROLL_MARGIN` inside the canvas, where possible. */
  #scrollBoxIntoView(box) {
    const canvasBox = this.#viewport.mapBoxToCanvas(box);
    const offset = this.#viewport.canvasSize.map((sideLength, axis) => {
      const maxPosition = Math.max(SCROLL_MARGIN, sideLength - SCROLL_MARGIN - canvasBox[axis + 2]);
      return clamp(canvasBox[axis], SCROLL_MARGIN, maxPosition) - canvasBox[axis];
    });
    this.#viewport.panBy(offset);
  }
}
