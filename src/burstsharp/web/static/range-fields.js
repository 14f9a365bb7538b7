/** @file The number fields of the frame range. */

import { clamp, getElement } from "./dom.js";

const FIELD_NAMES = ["first", "last", "step"];

/** Holds the range as the user sees it. Edits apply to it at once, whatever the server is still planning. */
export class RangeFields {
  /** {first, last, step}, with `last` inclusive. */
  #values = null;
  #frameCount = 0;
  #onChange;

  /** @param {(range: FrameRange) => void} onChange Called after each edit. */
  constructor(onChange) {
    this.#onChange = onChange;
    for (const name of FIELD_NAMES) {
      const input = getElement(`range-${name}`);
      input.onchange = () => {
        this.editRange({ [name]: input.valueAsNumber });
        input.value = this.#values[name];
      };
      input.onblur = () => (input.value = this.#values[name]);
    }
  }

  /** Limit the fields to a burst of `frameCount` frames. */
  setFrameCount(frameCount) {
    this.#frameCount = frameCount;
    getElement("range-first").max = getElement("range-last").max = frameCount - 1;
  }

  /** Show a FrameRange. The focused field is updated only when it loses the focus, as the user may be typing. */
  showRange([start, stop, step]) {
    this.#values = { first: start, last: stop - 1, step };
    for (const name of FIELD_NAMES) {
      const input = getElement(`range-${name}`);
      if (input !== document.activeElement) input.value = this.#values[name];
    }
  }

  /**
   * Apply one edit, and pass the clamped range to `onChange`. A non-finite value is ignored.
   * If one end moves past the other, the range shifts and keeps its length.
   * @param {{first?: number, last?: number, step?: number}} edit
   */
  editRange(edit) {
    if (!Object.values(edit).every(Number.isFinite)) return;
    let { first, last, step } = { ...this.#values, ...edit };
    const span = this.#values.last - this.#values.first;
    if (first > last && "first" in edit) last = first + span;
    if (first > last) first = last - span;
    const clampIndex = (value) => clamp(Math.round(value), 0, this.#frameCount - 1);
    const range = [clampIndex(first), clampIndex(last) + 1, Math.max(1, clampIndex(step))];
    this.showRange(range);
    this.#onChange(range);
  }
}
