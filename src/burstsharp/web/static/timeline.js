/** @file The frame slider, and the controls for the reference frame and the frame range. */

import { getElement } from "./dom.js";
import { RangeFields } from "./range-fields.js";

/** Tracks the displayed frame, and reports the user's edits of the reference and the range. */
export class Timeline {
  #metadata = null;
  #plan = null;
  #callbacks;
  #rangeFields;

  /**
   * @param {object} callbacks
   * @param {(frameIndex: number) => void} callbacks.onSeek Called when a frame is to be displayed.
   * @param {() => void} callbacks.onReferenceChange Called when the displayed frame is to be the reference.
   * @param {() => void} callbacks.onBestView Called when the frame of `showBestView` is to be the reference.
   * @param {(range: FrameRange | null) => void} callbacks.onRangeChange Null requests the automatic range.
   */
  constructor(callbacks) {
    this.#callbacks = callbacks;
    getElement("frame-slider").oninput = () => this.seekTo(this.frameIndex);
    getElement("previous-frame").onclick = () => this.seekBy(-1);
    getElement("next-frame").onclick = () => this.seekBy(1);
    getElement("set-reference").onclick = () => callbacks.onReferenceChange();
    this.#rangeFields = new RangeFields(callbacks.onRangeChange);
    getElement("set-range-first").onclick = () => this.#rangeFields.editRange({ first: this.frameIndex });
    getElement("set-range-last").onclick = () => this.#rangeFields.editRange({ last: this.frameIndex });
    getElement("best-view").onclick = () => callbacks.onBestView();
    getElement("auto-range").onclick = () => callbacks.onRangeChange(null);
  }

  /** Index of the displayed frame. */
  get frameIndex() {
    return getElement("frame-slider").valueAsNumber;
  }

  /** Reset the controls for an opened burst. The other parameters are those of `showPlan`. */
  setBurst(metadata, plan, manualRange) {
    this.#metadata = metadata;
    getElement("frame-slider").max = metadata.frame_count - 1;
    getElement("best-view").hidden = metadata.media_type !== "video";
    this.#rangeFields.setFrameCount(metadata.frame_count);
    this.showPlan(plan, manualRange);
  }

  /** Display the frame that is `frameOffset` frames after the current one. */
  seekBy(frameOffset) {
    this.seekTo(this.frameIndex + frameOffset);
  }

  /** Display a frame. The slider clamps `frameIndex` to the burst. */
  seekTo(frameIndex) {
    getElement("frame-slider").value = frameIndex;
    this.#updateLabels();
    this.#callbacks.onSeek(this.frameIndex);
  }

  /**
   * Show the range in the fields, and mark it and the reference on the slider track.
   * @param {Plan} plan
   * @param {FrameRange | null} manualRange The range that the user set, which the plan may start later than.
   */
  showPlan(plan, manualRange) {
    this.#plan = plan;
    const [start, stop] = plan.frames;
    this.#rangeFields.showRange(manualRange ?? plan.frames);
    const isShifted = manualRange && manualRange[0] !== start;
    getElement("range-note").textContent = isShifted ? `Starts at ${start}, in step with the reference.` : "";
    getElement("auto-range").ariaDisabled = String(!manualRange);
    const getTrackFraction = (frameIndex) => frameIndex / Math.max(this.#metadata.frame_count - 1, 1);
    const { style } = getElement("slider-track");
    style.setProperty("--range-first", `${100 * getTrackFraction(start)}%`);
    style.setProperty("--range-last", `${100 * getTrackFraction(stop - 1)}%`);
    style.setProperty("--reference-fraction", getTrackFraction(plan.reference));
    this.#updateLabels();
  }

  /** Offer the jump to the frame that shows the region best. `frameIndex` is null while no result names one. */
  showBestView(frameIndex) {
    const isReference = frameIndex === this.#plan.reference;
    const frameName = isReference ? "the reference" : `frame ${frameIndex}`;
    getElement("best-view").ariaDisabled = String(frameIndex === null || isReference);
    getElement("best-view").textContent = frameIndex === null ? "Best view" : `Best view: ${frameName}`;
  }

  /** Update the frame index and timestamp label, and the reference button. */
  #updateLabels() {
    const label = formatFrameLabel(this.#metadata, this.frameIndex);
    getElement("frame-label").textContent = getElement("frame-slider").ariaValueText = label;
    const isReference = this.frameIndex === this.#plan.reference;
    getElement("set-reference").ariaDisabled = String(isReference);
    getElement("set-reference").textContent = isReference ? "The reference" : "Use as reference";
  }
}

/** Return `Frame 3`, followed by its time if the burst is a video. */
export function formatFrameLabel(metadata, frameIndex) {
  const seconds = metadata.timestamps_seconds?.[frameIndex];
  return `Frame ${frameIndex}${seconds === undefined ? "" : ` · ${formatTimestamp(seconds)}`}`;
}

/** Format a time in seconds as `m:ss.ss`. */
function formatTimestamp(seconds) {
  return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(2).padStart(5, "0")}`;
}
