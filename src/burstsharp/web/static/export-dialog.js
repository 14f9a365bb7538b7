/** @file The export dialog. */

import { LatestTask } from "./api.js";
import { isMerged, renderAssessment } from "./assessment.js";
import { ensurePeriod, getElement, renderCommand, renderProgress, renderSentences, setOptions } from "./dom.js";
import { formatBox } from "./region.js";
import { formatFrameLabel } from "./timeline.js";

const FORMAT_LABELS = { png: "PNG", tif: "TIFF", jpg: "JPEG", dng: "DNG", "bayer.dng": "Bayer DNG", fits: "FITS" };
const BIT_DEPTH_LABELS = { "": "Automatic", 8: "8 bits", 16: "16 bits", 32: "32-bit float" };

/** Runs exports and offers their files for download. An export continues while the dialog is closed. */
export class ExportDialog {
  isExporting = false;
  #task = new LatestTask();
  #controller;
  #metadata = null;
  /** Whether the user has chosen the whole picture over a box. */
  #prefersWholePicture = false;
  /** The {request, result} of the last export, or null. It is shown only while the dialog would send that request. */
  #lastExport = null;
  #burstWarnings = [];

  /** @param {Controller} controller Holds the session, the selection and the settings to export. */
  constructor(controller) {
    this.#controller = controller;
    getElement("export-open").onclick = () => this.#showDialog();
    getElement("export-close").onclick = () => getElement("export-dialog").close();
    getElement("export-cancel").onclick = () => this.#task.cancel();
    getElement("export-start").onclick = () => this.#runExport();
    getElement("export-options").onchange = ({ target }) => {
      if (target.name === "extent") this.#prefersWholePicture = getElement("export-full").checked;
      this.#updateBitDepths();
      this.updateOptions();
    };
    addEventListener("beforeunload", (event) => this.isExporting && event.preventDefault());
  }

  /** Reset the dialog for an opened burst, or restore `savedState`, an earlier `state`. */
  setBurst(metadata, savedState) {
    this.#metadata = metadata;
    this.#prefersWholePicture = savedState?.prefersWholePicture ?? false;
    this.#lastExport = savedState?.lastExport ?? null;
    getElement("keep-location").checked = savedState?.keepsLocation ?? false;
    setOptions(getElement("export-format"), Object.keys(metadata.export_formats), (name) => FORMAT_LABELS[name]);
    if (savedState) getElement("export-format").value = savedState.format;
    this.#updateBitDepths(savedState?.bitDepth ?? "");
  }

  /** The user's choices and the last export, as JSON values. */
  get state() {
    return {
      prefersWholePicture: this.#prefersWholePicture,
      format: getElement("export-format").value,
      bitDepth: getElement("export-depth").value,
      keepsLocation: getElement("keep-location").checked,
      lastExport: this.#lastExport,
    };
  }

  /** Set the warnings about the burst itself, which the dialog shows until a result's own replace them. */
  setBurstWarnings(warnings) {
    this.#burstWarnings = warnings;
  }

  /** Describe what Export would write now. While an export runs, its own description stays. */
  updateOptions() {
    if (this.isExporting) return;
    const { region, pendingSelection, frameIndex } = this.#controller.state;
    getElement("export-region").disabled = !region;
    getElement(region && !this.#prefersWholePicture ? "export-region" : "export-full").checked = true;
    const request = this.#buildRequest();
    const { reference, scale } = request.settings;
    const formatOutputSize = (size) => size.map((sideLength) => Math.round(sideLength * scale)).join("×");
    getElement("region-name").textContent = region?.corners ? "The four corners" : "The box";
    const boxSize = region ? formatOutputSize(region.box.slice(2)) : "none chosen";
    getElement("region-size").textContent = region?.corners ? "rectified" : boxSize;
    getElement("full-size").textContent = formatOutputSize(this.#metadata.size);
    const frames = this.#describeFrames(request.settings);
    getElement("export-frame").textContent = pendingSelection ? "Choosing the frames…" : frames;
    getElement("export-settings").textContent = this.#controller.settings.describeSettings().join(" · ");
    getElement("export-start").ariaDisabled = String(Boolean(pendingSelection));
    const isExported = !pendingSelection && JSON.stringify(request) === JSON.stringify(this.#lastExport?.request);
    const frameWarning = `You are viewing frame ${frameIndex}. To export it instead, first press “Use as reference”`;
    renderSentences(getElement("export-notes"), [
      ...(pendingSelection || frameIndex === reference ? [] : [frameWarning]),
      ...(isExported ? [] : this.#burstWarnings),
    ]);
    if (isExported) this.#showLastExport();
    else getElement("export-result").hidden = true;
  }

  /** Open the dialog for the current selection. */
  #showDialog() {
    getElement("export-message").hidden = true;
    this.updateOptions();
    getElement("export-dialog").showModal();
  }

  /** Offer the bit depths of the selected format. `bitDepth` stays selected if it is one of them. */
  #updateBitDepths(bitDepth = getElement("export-depth").value) {
    const depths = ["", ...this.#metadata.export_formats[getElement("export-format").value].map(String)];
    setOptions(getElement("export-depth"), depths, (depth) => BIT_DEPTH_LABELS[depth]);
    getElement("export-depth").value = depths.includes(bitDepth) ? bitDepth : "";
  }

  /** Return the body of an "export" job for the dialog's options. */
  #buildRequest() {
    const { region } = this.#controller.state;
    return {
      settings: this.#controller.buildResolveRequest(getElement("export-full").checked ? null : region),
      format: getElement("export-format").value,
      bit_depth: Number(getElement("export-depth").value) || null,
      keep_location: getElement("keep-location").checked,
    };
  }

  /** Return the sentence that names the reference and the other frames of a "resolve" request. */
  #describeFrames({ reference, frames: [start, stop, step], exclude }) {
    return [
      formatFrameLabel(this.#metadata, reference),
      stop - start > 1 ? `, from frames ${start} to ${stop - 1}` : "",
      step > 1 ? ` in steps of ${step}` : "",
      exclude.length ? `, without ${exclude.join(", ")}` : "",
    ].join("");
  }

  /** Enter or leave the exporting state. Export keeps its position and the focus, so a second press does nothing. */
  #setExporting(isExporting) {
    this.isExporting = isExporting;
    if (isExporting || document.activeElement === getElement("export-cancel")) getElement("export-start").focus();
    getElement("export-options").disabled = isExporting;
    getElement("export-start").ariaDisabled = String(isExporting);
    getElement("export-status").hidden = !isExporting;
    getElement("export-open").textContent = "Export";
    this.updateOptions();
  }

  /** Show progress in the dialog and on the header's Export button. */
  #showProgress(stage, fraction) {
    const percentage = `${Math.floor(100 * fraction)}%`;
    renderProgress(getElement("export-stage"), getElement("export-progress"), `${stage}, ${percentage}`, fraction);
    getElement("export-open").textContent = `Exporting ${percentage}`;
  }

  /** Run the export job, and show its outcome in the dialog, which is reopened if necessary. */
  async #runExport() {
    const request = this.#buildRequest();
    const onProgress = (stage, fraction) => this.#showProgress(stage, fraction);
    const message = getElement("export-message");
    this.#lastExport = null;
    getElement("export-result").hidden = message.hidden = true;
    this.#setExporting(true);
    onProgress("Starting", 0);
    try {
      this.#controller.settings.validate();
      const result = await this.#controller.session.runJob("export", request, this.#task.start(), onProgress);
      this.#lastExport = { request, result };
    } catch (error) {
      const text = error.name === "AbortError" ? "The export was canceled" : error.message;
      Object.assign(message, { hidden: false, textContent: ensurePeriod(text) });
    }
    this.#setExporting(false);
    getElement("export-dialog").showModal();
    if (!this.#lastExport) return;
    this.#showLastExport(); // Even if the selection has changed since the export began.
    getElement("export-result").focus();
    if (isMerged(this.#lastExport.result.assessment)) getElement("export-image").click();
  }

  /** Show the last export's subject, its assessment, the links to its files, and the equivalent command. */
  #showLastExport() {
    const { request: { settings }, result } = this.#lastExport;
    const extent = settings.rectify ? "the rectified corners" : settings.roi ? formatBox(settings.roi) : "the whole picture";
    for (const role of ["image", "html", "json"]) {
      getElement(`export-${role}`).href = this.#controller.session.getDownloadUrl(result[role]);
    }
    getElement("export-subject").textContent = `Exported: frame ${settings.reference}, ${extent}`;
    renderAssessment(getElement("export-assessment"), result.assessment, "export-");
    const offer = "Nothing was merged. Download the enlarged frame anyway:";
    getElement("export-outcome").textContent = isMerged(result.assessment) ? "Downloaded" : offer;
    getElement("export-image").textContent = result.image.name;
    renderCommand(getElement("export-command"), result.command);
    getElement("export-result").hidden = false;
  }
}
