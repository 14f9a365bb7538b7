/** @file The four handles with which the user marks the corners of a subject to rectify. */

import { createElement, getElement } from "./dom.js";
import { DIRECTION_BY_KEY } from "./viewport.js";

const CORNER_NAMES = ["Top left", "Top right", "Bottom right", "Bottom left"];
const KEYBOARD_STEP = 4; // CSS pixels per arrow key press; chosen.

/** Buttons over the frame's canvas, which move by dragging or with the arrow keys. */
export class CornerHandles {
  #viewport;
  #callbacks;
  #handles;
  #corners = null;

  /**
   * @param {Viewport} viewport The frame's.
   * @param {object} callbacks
   * @param {(corners: Point[]) => void} callbacks.onMove Called with all four corners while one is moved.
   * @param {() => void} callbacks.onCommit Called when a drag ends, and by Enter.
   * @param {() => void} callbacks.onCancel Called when a drag is interrupted, and by Escape.
   */
  constructor(viewport, callbacks) {
    this.#viewport = viewport;
    this.#callbacks = callbacks;
    this.#handles = CORNER_NAMES.map((name, cornerIndex) => {
      const handle = createElement("button", { ariaLabel: `${name} corner`, title: `${name} corner` });
      handle.onpointerdown = (event) => this.#startDrag(event, cornerIndex);
      handle.onkeydown = (event) => this.#handleKeyDown(event, cornerIndex);
      return handle;
    });
    getElement("corner-handles").append(...this.#handles);
  }

  /** Put the handles on `corners`, in frame pixels, or hide them if it is null. */
  showCorners(corners) {
    this.#corners = corners;
    getElement("corner-handles").hidden = !corners;
    corners?.forEach((corner, cornerIndex) => {
      const [x, y] = this.#viewport.mapBoxToCanvas(corner);
      Object.assign(this.#handles[cornerIndex].style, { left: `${x}px`, top: `${y}px` });
    });
  }

  /** Report the corner at `cornerIndex` as moved from `start` by `offset`, which is in CSS pixels. */
  #moveCorner(cornerIndex, start, offset) {
    const corner = start.map((value, axis) => value + offset[axis] / this.#viewport.zoom);
    this.#callbacks.onMove(this.#corners.with(cornerIndex, corner));
  }

  /** Follow the pointer until it is released. The corner keeps its offset from the pointer. */
  #startDrag(pressEvent, cornerIndex) {
    if (pressEvent.button !== 0) return;
    const [handle, start] = [this.#handles[cornerIndex], this.#corners[cornerIndex]];
    handle.setPointerCapture(pressEvent.pointerId);
    handle.onpointermove = ({ pageX, pageY }) =>
      this.#moveCorner(cornerIndex, start, [pageX - pressEvent.pageX, pageY - pressEvent.pageY]);
    handle.onpointerup = handle.onpointercancel = ({ type }) => {
      handle.onpointermove = handle.onpointerup = handle.onpointercancel = null;
      if (type === "pointerup") this.#callbacks.onCommit();
      else this.#callbacks.onCancel();
    };
  }

  /** Move the corner with the arrow keys, commit with Enter or Space, and cancel with Escape. */
  #handleKeyDown(event, cornerIndex) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const offset = DIRECTION_BY_KEY[event.key]?.map((sign) => sign * KEYBOARD_STEP);
    if (offset) this.#moveCorner(cornerIndex, this.#corners[cornerIndex], offset);
    else if (event.key === "Enter" || event.key === " ") this.#callbacks.onCommit();
    else if (event.key === "Escape") this.#callbacks.onCancel();
    else return;
    event.preventDefault();
  }
}
