/** @file Pan and zoom for a canvas, by mouse, wheel and touch. */

import { clamp } from "./dom.js";

/** @typedef {[number, number]} Point [x, y]. Canvas points are in CSS pixels. */
/** @typedef {{onMove: (point: Point) => void, onEnd?: () => void, onCancel?: () => void}} DragHandler */

// These values are chosen.
/** Zoom factor of one key press or button click. */
export const ZOOM_STEP = 1.5;
/** The [dx, dy] of each arrow key. */
export const DIRECTION_BY_KEY = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MAX_ZOOM = 48; // CSS pixels per image pixel.
const DRAG_THRESHOLDS = { mouse: 4, pen: 6, touch: 10 }; // CSS pixels of movement that turn a tap into a drag.
const WHEEL_LINE_HEIGHT = 30; // Pixels per unit, for wheel events that are not in pixel mode.
const TRACKPAD_PINCH_GAIN = 4;
const MAX_WHEEL_DELTA = 200; // Pixels per event.
const WHEEL_DELTA_PER_LOG_ZOOM = 400; // Pixels that change the zoom by a factor of e.

/** Maintains the transform canvasPoint = origin + zoom * imagePoint. Its owner draws the content. */
export class Viewport {
  /** [width, height] in image pixels. */
  imageSize = [1, 1];
  /** CSS pixels per image pixel. */
  zoom = 1;
  /** Canvas position of the image's top-left corner. */
  origin = [0, 0];
  /** Whether the zoom is at its minimum, at which the whole image is visible. */
  isFitted = true;
  #canvas;
  #callbacks;
  /** Last position of each pressed pointer, by pointer ID. */
  #pointerPositions = new Map();
  /** The current single-pointer gesture as {startPoint, dragHandler, isDrag}, or null. */
  #gesture = null;
  #isRedrawPending = false;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {object} callbacks
   * @param {(context: CanvasRenderingContext2D) => void} callbacks.onDraw Draws the content, in CSS pixels.
   * @param {(event: PointerEvent, point: Point) => DragHandler | null} callbacks.onDragStart Called on a press.
   *     Returns the handler for a drag that may follow, or null to pan.
   * @param {(point: Point) => void} callbacks.onTap Called for a press and release without a drag.
   */
  constructor(canvas, callbacks) {
    this.#canvas = canvas;
    this.#callbacks = callbacks;
    new ResizeObserver(() => this.#constrainTransform()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.#handlePointerDown(event);
    canvas.onpointermove = (event) => this.#handlePointerMove(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#handlePointerUp(event);
    canvas.oncontextmenu = (event) => event.preventDefault();
  }

  /** [width, height] of the canvas in CSS pixels. */
  get canvasSize() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  /** Center point of the canvas. */
  get canvasCenter() {
    return this.canvasSize.map((sideLength) => sideLength / 2);
  }

  /** Convert a canvas point to image pixels. */
  mapPointToImage(point) {
    return point.map((value, axis) => (value - this.origin[axis]) / this.zoom);
  }

  /** Convert [x, y, width, height], or [x, y], from image pixels to CSS pixels on the canvas. */
  mapBoxToCanvas(box) {
    return box.map((value, index) => value * this.zoom + (this.origin[index] ?? 0));
  }

  /** Zoom out to show the whole image, optionally changing its size. */
  fitImage(imageSize = this.imageSize) {
    this.imageSize = imageSize;
    this.isFitted = true;
    this.#constrainTransform();
  }

  /** Multiply the zoom by `factor`, within its limits, keeping the canvas point `anchor` fixed. */
  zoomBy(factor, anchor = this.canvasCenter) {
    const imageAnchor = this.mapPointToImage(anchor);
    const minZoom = this.#fitZoom;
    this.zoom = clamp(this.zoom * factor, minZoom, Math.max(minZoom, MAX_ZOOM));
    this.isFitted = this.zoom === minZoom;
    this.origin = anchor.map((value, axis) => value - imageAnchor[axis] * this.zoom);
    this.#constrainTransform();
  }

  /** Move the image by [dx, dy] CSS pixels. */
  panBy(offset) {
    this.origin = this.origin.map((value, axis) => value + offset[axis]);
    this.#constrainTransform();
  }

  /** Clear the canvas and call `onDraw` on the next animation frame. Repeated requests are coalesced. */
  requestRedraw() {
    if (this.#isRedrawPending) return;
    this.#isRedrawPending = true;
    requestAnimationFrame(() => {
      this.#isRedrawPending = false;
      const canvas = this.#canvas;
      const [width, height] = this.canvasSize.map((sideLength) => Math.round(sideLength * devicePixelRatio));
      const context = canvas.getContext("2d");
      if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
      context.reset();
      context.scale(devicePixelRatio, devicePixelRatio);
      if (width && height) this.#callbacks.onDraw(context);
    });
  }

  /** The largest zoom at which the whole image is visible. */
  get #fitZoom() {
    return Math.min(...this.canvasSize.map((sideLength, axis) => Math.max(sideLength, 1) / this.imageSize[axis]));
  }

  /** On each axis, center the image if it is smaller than the canvas, else make it cover the canvas. Redraw. */
  #constrainTransform() {
    if (this.isFitted) this.zoom = this.#fitZoom;
    this.origin = this.canvasSize.map((sideLength, axis) => {
      const margin = sideLength - this.imageSize[axis] * this.zoom;
      return margin >= 0 ? margin / 2 : clamp(this.origin[axis], margin, 0);
    });
    this.requestRedraw();
  }

  /** Zoom about the pointer, exponentially in the wheel delta. */
  #handleWheel(event) {
    event.preventDefault();
    // Browsers report a trackpad pinch as small wheel deltas with `ctrlKey` set.
    const delta = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT : 1) * (event.ctrlKey ? TRACKPAD_PINCH_GAIN : 1);
    const logZoom = -clamp(delta, -MAX_WHEEL_DELTA, MAX_WHEEL_DELTA) / WHEEL_DELTA_PER_LOG_ZOOM;
    this.zoomBy(Math.exp(logZoom), getEventPoint(event));
  }

  /** Start a gesture for a single primary-button press. A second pointer cancels the gesture. */
  #handlePointerDown(event) {
    const point = getEventPoint(event);
    this.#canvas.setPointerCapture(event.pointerId);
    this.#pointerPositions.set(event.pointerId, point);
    this.#gesture?.dragHandler?.onCancel?.();
    const isSinglePrimaryPress = this.#pointerPositions.size === 1 && event.button === 0;
    this.#gesture = isSinglePrimaryPress
      ? { startPoint: point, dragHandler: this.#callbacks.onDragStart(event, point), isDrag: false }
      : null;
  }

  /** Pass the movement to the gesture's drag handler. Without one, pan, and also zoom if two pointers are down. */
  #handlePointerMove(event) {
    const previousPoint = this.#pointerPositions.get(event.pointerId);
    if (!previousPoint) return;
    const point = getEventPoint(event);
    const gesture = this.#gesture;
    if (gesture) {
      const threshold = DRAG_THRESHOLDS[event.pointerType] ?? DRAG_THRESHOLDS.touch;
      gesture.isDrag ||= computeDistance(point, gesture.startPoint) >= threshold;
      if (!gesture.isDrag) return;
    }
    this.#pointerPositions.set(event.pointerId, point);
    if (gesture?.dragHandler) return gesture.dragHandler.onMove(point);
    const otherPoint = [...this.#pointerPositions].find(([id]) => id !== event.pointerId)?.[1];
    if (otherPoint) {
      const pinchFactor = computeDistance(point, otherPoint) / Math.max(computeDistance(previousPoint, otherPoint), 1);
      this.zoomBy(pinchFactor, computeMidpoint(previousPoint, otherPoint));
    }
    this.panBy(point.map((value, axis) => (value - previousPoint[axis]) / this.#pointerPositions.size));
  }

  /** End the gesture as a canceled drag, a completed drag or a tap. */
  #handlePointerUp(event) {
    const gesture = this.#gesture;
    this.#pointerPositions.delete(event.pointerId);
    this.#gesture = null;
    if (event.type === "pointercancel") gesture?.dragHandler?.onCancel?.();
    else if (gesture?.isDrag) gesture.dragHandler?.onEnd?.();
    else if (gesture) this.#callbacks.onTap(gesture.startPoint);
  }
}

/** Return the canvas point of a mouse or pointer event. */
const getEventPoint = (event) => [event.offsetX, event.offsetY];

/** Return the Euclidean distance between two points. */
const computeDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);

/** Return the point halfway between two points. */
const computeMidpoint = (first, second) => first.map((value, axis) => (value + second[axis]) / 2);
