/** @file The film strip: one thumbnail per frame, which shows the frame's status and toggles its exclusion. */

import { clamp, createElement, getElement } from "./dom.js";
import { computeShrinkFactor } from "./tiled-image.js";

const MAX_CELL_COUNT = 400; // Chosen.
const MAX_THUMBNAIL_SIDE_LENGTH = 256; // Pixels; chosen.

/** A row of cells. Each cell is a button with a thumbnail, the frame index and a caption. */
export class FilmStrip {
  /** Why a frame cannot be read, by frame index. It is shown until a result reports on that frame. */
  unreadableReasons = {};
  /** Cell by frame index. */
  #cells = new Map();
  /** Frame name by frame index. */
  #frameNames = {};
  #truncationNote = "";
  #session = null;
  #shrinkFactor = 1;
  #onToggle;

  /** @param {{onToggle: (frameIndex: number) => void}} callbacks `onToggle` is called when a cell is pressed. */
  constructor({ onToggle }) {
    this.#onToggle = onToggle;
    getElement("film-strip").onkeydown = (event) => this.#handleKeyDown(event);
  }

  /** Reset the strip for a burst whose frames are `frameSize` = [width, height] pixels. */
  setSession(session, frameSize) {
    this.#session = session;
    this.#shrinkFactor = computeShrinkFactor(Math.max(...frameSize), MAX_THUMBNAIL_SIDE_LENGTH);
    this.#cells = new Map();
    this.#frameNames = {};
  }

  /** Show cells for up to `MAX_CELL_COUNT` frames of the plan around the reference, and scroll to it. */
  showPlan({ reference, frames: [start, stop, step] }) {
    const strip = getElement("film-strip");
    const frameCount = Math.ceil((stop - start) / step);
    const cellCount = Math.min(frameCount, MAX_CELL_COUNT);
    const skippedCount = Math.trunc(clamp((reference - start) / step - cellCount / 2, 0, frameCount - cellCount));
    const frameIndices = Array.from({ length: cellCount }, (_, cellIndex) => start + (skippedCount + cellIndex) * step);
    this.#truncationNote = cellCount < frameCount ? ` Showing the ${cellCount} nearest the reference.` : "";
    this.#cells = new Map(frameIndices.map((index) => [index, this.#cells.get(index) ?? this.#createCell(index)]));
    strip.replaceChildren(...this.#cells.values());
    const referenceCell = this.#cells.get(reference);
    this.#setTabStop(referenceCell);
    strip.scrollLeft = referenceCell.offsetLeft - (strip.clientWidth - referenceCell.clientWidth) / 2;
  }

  /**
   * Request the missing thumbnails. Call this after the server has cached the frames, to avoid decoding them twice.
   * @param {Object<number, string>} [frameNames] Names for the tooltips, by frame index.
   */
  loadThumbnails(frameNames = {}) {
    Object.assign(this.#frameNames, frameNames);
    for (const [frameIndex, cell] of this.#cells) {
      if (!cell.dataset.thumbnailUrl) {
        cell.dataset.thumbnailUrl = cell.firstChild.src = this.#session.getPreviewUrl(frameIndex, this.#shrinkFactor);
      }
      this.#updateTooltip(frameIndex, cell);
    }
  }

  /**
   * Update each cell's status and caption, and the count of used frames. The cell in the tab order stays in place.
   * @param {number} referenceIndex
   * @param {Set<number>} excludedIndices
   * @param {object[]} [frameReports] The `frame_reports` of the current result, if there is one.
   */
  showFrameStatuses(referenceIndex, excludedIndices, frameReports = []) {
    // Interlaced video has one report per field, so two per frame.
    const reportsByFrame = Map.groupBy(frameReports, (report) => report.frame_index);
    const anchorCell = this.#cells.values().find((cell) => cell.tabIndex === 0);
    const anchorLeft = anchorCell.offsetLeft;
    for (const [frameIndex, cell] of this.#cells) {
      const reports = reportsByFrame.get(frameIndex);
      const report = reports?.find((candidate) => candidate.is_used) ?? reports?.[0];
      if (report) this.#frameNames[frameIndex] = report.name;
      const reason = this.unreadableReasons[frameIndex];
      const outcome = report ?? (reason && { is_used: false, reason });
      const [status, caption] = describeFrameStatus(frameIndex === referenceIndex, excludedIndices.has(frameIndex), outcome);
      cell.dataset.status = status;
      cell.ariaPressed = String(status === "excluded");
      cell.lastChild.textContent = caption;
      // A cell never narrows again, so that excluding one frame does not move the next from under the pointer.
      const previousLength = cell.style.getPropertyValue("--caption-length");
      cell.style.setProperty("--caption-length", Math.max(caption.length, previousLength));
      this.#updateTooltip(frameIndex, cell);
    }
    getElement("film-strip").scrollLeft += anchorCell.offsetLeft - anchorLeft;
    const usedCount = new Set(frameReports.filter((report) => report.is_used).map((report) => report.frame_index)).size;
    const usage = frameReports.length ? `${usedCount} of ${reportsByFrame.size} frames used. ` : "";
    getElement("usage-summary").textContent = `${usage}Click a frame to leave it out.${this.#truncationNote}`;
  }

  /** Set the cell's tooltip to the frame name and the caption. */
  #updateTooltip(frameIndex, cell) {
    cell.title = [this.#frameNames[frameIndex], cell.lastChild.textContent].filter(Boolean).join("\n");
  }

  /** Create a cell, without requesting its thumbnail. */
  #createCell(frameIndex) {
    const thumbnail = createElement("img", { alt: "", loading: "lazy", fetchPriority: "low", draggable: false });
    thumbnail.onerror = () => thumbnail.removeAttribute("src");
    const children = [thumbnail, createElement("b", {}, frameIndex), createElement("span")];
    const cell = createElement("button", { tabIndex: -1 }, ...children);
    cell.onclick = () => this.#onToggle(frameIndex);
    cell.onfocus = () => this.#setTabStop(cell);
    return cell;
  }

  /** Make `activeCell` the only cell in the tab order (roving tabindex). */
  #setTabStop(activeCell) {
    for (const cell of this.#cells.values()) cell.tabIndex = cell === activeCell ? 0 : -1;
  }

  /** Move the focus between cells with the arrow, Home and End keys. */
  #handleKeyDown(event) {
    const { target: cell, currentTarget: strip } = event;
    const nextCell = {
      ArrowLeft: cell.previousSibling,
      ArrowRight: cell.nextSibling,
      Home: strip.firstChild,
      End: strip.lastChild,
    }[event.key];
    if (nextCell) event.preventDefault();
    nextCell?.focus();
  }
}

/** Return a cell's `data-status` value and its caption. `report` is undefined while nothing is known. */
function describeFrameStatus(isReference, isExcluded, report) {
  if (isReference) return ["reference", "Reference"];
  if (isExcluded) return ["excluded", "Left out by you"];
  if (!report) return ["pending", ""];
  if (!report.is_used) return ["unused", `Not used: ${report.reason}`];
  return report.reason ? ["partial", `Used, but ${report.reason}`] : ["used", "Used"];
}
