/** @file The result pane: a split view of the upsampled reference and the result, with diagnostics. */

import { isMerged } from "./assessment.js";
import { clamp, getElement, loadImage, renderProgress } from "./dom.js";
import { renderResultDetails } from "./result-details.js";
import { Viewport, ZOOM_STEP } from "./viewport.js";

// While solving it is not Cancel, which a repeated Enter would press.
const FOCUS_ID_BY_STATE = { empty: "result", solving: "result", stopped: "solve-retry", done: "split-slider" };
const DIVIDER_HIT_RADIUS = 28; // CSS pixels; chosen.
const COVERAGE_OPACITY = 0.6; // Chosen.
const ZOOM_FACTOR_BY_KEY = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };

/** Shows one region. The `data-state` of `#result` is "empty", "solving", "stopped" or "done". */
export class ResultPane {
  #viewport;
  #images = {};
  #region = null;

  constructor() {
    const moveDivider = (point) => this.#moveDivider(point);
    // When zoomed in, a drag that starts away from the divider pans instead.
    const isDividerDrag = ([x]) => this.#viewport.isFitted || Math.abs(x - this.#dividerX) < DIVIDER_HIT_RADIUS;
    this.#viewport = new Viewport(getElement("comparison-canvas"), {
      onDraw: (context) => this.#drawComparison(context),
      onDragStart: (_, point) => (isDividerDrag(point) ? { onMove: moveDivider } : null),
      onTap: moveDivider,
    });
    getElement("split-slider").oninput = () => this.#viewport.requestRedraw();
    getElement("split-slider").onkeydown = ({ key }) => this.#viewport.zoomBy(ZOOM_FACTOR_BY_KEY[key] ?? 1);
    getElement("coverage-toggle").onchange = () => {
      getElement("legend").hidden = !getElement("coverage-toggle").checked;
      this.#viewport.requestRedraw();
    };
  }

  /** Remove the images and enter the "empty" state. */
  clear() {
    this.#region = null;
    this.#setImages({});
    this.#setState("empty");
  }

  /** Enter the "solving" state. Any earlier result is removed, since it no longer matches the controls. */
  markSolving() {
    this.#setImages({ before: this.#images.before });
    this.#setState("solving");
    this.showProgress("Starting", 0);
  }

  /**
   * Show the reference crop until a draft or a result arrives.
   * @param {Region} region
   * @param {Promise<ImageBitmap>} referenceCrop
   * @param {AbortSignal} signal
   */
  async showPlaceholder(region, referenceCrop, signal) {
    if (region !== this.#region) this.#setImages({});
    const image = await referenceCrop.catch(() => null); // The solve fails for the same reason, and reports it.
    if (signal.aborted || this.#images.after) return;
    this.#fitViewport(region, region.box.slice(2));
    this.#setImages({ before: image });
  }

  /** Show the solve's progress. While a draft is displayed, a fixed label replaces `stage`. */
  showProgress(stage, fraction) {
    const text = this.#images.after ? "First look; refining" : stage;
    renderProgress(getElement("solve-stage"), getElement("solve-progress"), text, fraction);
  }

  /** Enter the "stopped" state after a cancellation or an error, unless the pane is empty. */
  markStopped() {
    const { state } = getElement("result").dataset;
    if (state === "empty") return;
    if (state === "done") this.#setImages({ before: this.#images.before });
    getElement("stopped-text").textContent = this.#images.after
      ? "Stopped at the first look, a draft from the nearest frames."
      : "Not merged.";
    this.#setState("stopped");
  }

  /** Show the result of a "draft" job, and stay in the "solving" state. */
  async showDraft(region, draft, signal) {
    await this.#loadImages(region, draft, ["before", "after"], "First look", signal);
    this.showProgress("", 0);
  }

  /** Show the images and details of a "resolve" or "render" job, and enter the "done" state. */
  async showResult(region, result, signal) {
    const label = isMerged(result.assessment) ? "Merged" : "Not merged";
    await this.#loadImages(region, result, ["before", "after", "coverage"], label, signal);
    renderResultDetails(region, result);
    this.#setState("done");
  }

  /** Change the state. That hides the pane's controls, so the focus moves from them to one of the new state. */
  #setState(state) {
    const pane = getElement("result");
    if (state === pane.dataset.state) return;
    const hasFocus = pane.contains(document.activeElement);
    pane.dataset.state = state;
    if (hasFocus) getElement(FOCUS_ID_BY_STATE[state]).focus({ preventScroll: true });
  }

  /** Decode the data URLs in the named fields of `result`, and display them unless `signal` is aborted. */
  async #loadImages(region, result, fieldNames, afterLabel, signal) {
    const entries = await Promise.all(fieldNames.map(async (name) => [name, await loadImage(result[name])]));
    signal.throwIfAborted();
    this.#fitViewport(region, result.size);
    this.#setImages(Object.fromEntries(entries), afterLabel);
  }

  /** Fit the viewport to a new region or size. An unchanged one keeps its zoom, so that settings can be compared. */
  #fitViewport(region, size) {
    if (region !== this.#region || String(size) !== String(this.#viewport.imageSize)) this.#viewport.fitImage(size);
    this.#region = region;
  }

  /** Replace the `before`, `after` and `coverage` images, each of which is optional, and the label of `after`. */
  #setImages(images, afterLabel = "") {
    this.#images = images;
    getElement("after-label").textContent = afterLabel;
    getElement("comparison").classList.toggle("has-after", Boolean(images.after));
    this.#viewport.requestRedraw();
  }

  /** [left, width] of the visible part of the image, in CSS pixels on the canvas. */
  get #visibleSpan() {
    const { origin, canvasSize, imageSize, zoom } = this.#viewport;
    return [Math.max(origin[0], 0), Math.min(imageSize[0] * zoom, canvasSize[0])];
  }

  /** Position of the divider, in CSS pixels from the left edge of the canvas. */
  get #dividerX() {
    const [left, width] = this.#visibleSpan;
    return left + (width * getElement("split-slider").valueAsNumber) / 100;
  }

  /** Move the divider to the x coordinate of a canvas point, clamped to the visible image. */
  #moveDivider([x]) {
    const [left, width] = this.#visibleSpan;
    getElement("split-slider").valueAsNumber = clamp((100 * (x - left)) / width, 0, 100);
    this.#viewport.requestRedraw();
  }

  /** Draw `before` left of the divider and `after` right of it, then the optional coverage overlay. */
  #drawComparison(context) {
    const { before, after, coverage } = this.#images;
    const destination = this.#viewport.mapBoxToCanvas([0, 0, ...this.#viewport.imageSize]);
    context.imageSmoothingQuality = "high";
    if (before) context.drawImage(before, ...destination);
    if (!after) return;
    const dividerX = this.#dividerX;
    context.save();
    context.beginPath();
    context.rect(dividerX, 0, ...this.#viewport.canvasSize);
    context.clip();
    context.drawImage(after, ...destination);
    context.restore();
    if (coverage && getElement("coverage-toggle").checked) {
      context.globalAlpha = COVERAGE_OPACITY;
      context.drawImage(coverage, ...destination);
    }
    Object.assign(context, { globalAlpha: 1, fillStyle: "#fff", shadowColor: "#000", shadowBlur: 3 });
    context.fillRect(dividerX - 1, destination[1], 2, destination[3]);
    getElement("split-handle").style.left = `${dividerX}px`;
  }
}
