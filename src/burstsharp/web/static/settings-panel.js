/** @file The reconstruction settings: in the header, the "More" popover, the toolbar and the result pane. */

import { createElement, getElement, renderDefinitions, setOptions, showError } from "./dom.js";

const AUXILIARY_FILE_LABELS = {
  mask: "Mask",
  dark: "Dark frame",
  flat: "Flat field",
  psf: "Measured PSF",
  gyro: "Gyroscope log",
  frame_times: "Frame times",
};
/** The default value, by element ID, of each setting that belongs to one burst. */
const BURST_DEFAULTS = {
  merge: "auto",
  motion: "auto",
  "keep-count": "",
  "psf-size": "",
  "psf-shape": "gaussian",
  aspect: "",
  sharpness: "1",
  denoise: "1",
};
const SETTING_IDS = ["scale", "method", ...Object.keys(BURST_DEFAULTS)];
const SLIDER_IDS = ["sharpness", "denoise"];

/** Return the value of a number input, or null (automatic) if it is empty. */
const readNumber = (id) => (getElement(id).value === "" ? null : getElement(id).valueAsNumber);

/** Return the text of the label of the control with this ID. */
const getLabel = (id) => getElement(id).labels[0].textContent;

/** Reads the settings controls, and uploads auxiliary files. */
export class SettingsPanel {
  /** The {id, name} of the uploaded file, by option name. */
  #auxiliaryFiles = {};
  #config;
  #onChange;

  /**
   * @param {object} config The result of `fetchConfig`.
   * @param {object} callbacks
   * @param {() => void} callbacks.onChange Called after a change that needs another solve.
   * @param {() => void} callbacks.onAdjust Called while the sharpness or the denoise slider moves.
   */
  constructor(config, { onChange, onAdjust }) {
    const updateLabelsAndCall = (callback) => () => {
      this.#updateLabels();
      callback();
    };
    this.#config = config;
    this.#onChange = updateLabelsAndCall(onChange);
    setOptions(getElement("method"), Object.keys(config.methods));
    setOptions(getElement("merge"), Object.keys(config.merge_modes));
    setOptions(getElement("motion"), config.motion_models);
    for (const option of getElement("method").options) option.title = config.methods[option.value];
    renderDefinitions(getElement("method-list"), Object.entries(config.methods));
    for (const id of SETTING_IDS) {
      if (SLIDER_IDS.includes(id)) getElement(id).oninput = updateLabelsAndCall(onAdjust);
      else getElement(id).onchange = this.#onChange;
    }
    getElement("reset-sliders").onclick = () => {
      this.#resetControls(SLIDER_IDS);
      this.#updateLabels();
      onAdjust();
    };
  }

  /** Reset all but the scale and the method for a new burst, or restore `savedState`, an earlier `state`. */
  setSession(session, savedState) {
    this.#resetControls(Object.keys(BURST_DEFAULTS));
    for (const [id, value] of Object.entries(savedState?.controls ?? {})) getElement(id).value = value;
    this.#auxiliaryFiles = { ...savedState?.auxiliaryFiles };
    const fields = Object.keys(AUXILIARY_FILE_LABELS).flatMap((option) => this.#createFileField(session, option));
    getElement("auxiliary-files").replaceChildren(...fields);
    this.#updateLabels();
  }

  /** The controls' values and the auxiliary files, as JSON values. */
  get state() {
    const controls = Object.fromEntries(SETTING_IDS.map((id) => [id, getElement(id).value]));
    return { controls, auxiliaryFiles: this.#auxiliaryFiles };
  }

  /** The current settings as fields of a "resolve" request. */
  get values() {
    const fileIds = Object.entries(this.#auxiliaryFiles).map(([option, { id }]) => [option, id]);
    return {
      scale: Number(getElement("scale").value),
      method: getElement("method").value,
      motion: getElement("motion").value,
      merge: getElement("merge").value,
      aspect: getElement("aspect").value.trim() || null,
      sharpness: readNumber("sharpness"),
      denoise: readNumber("denoise"),
      keep: readNumber("keep-count"),
      psf_shape: getElement("psf-shape").value,
      psf_size: readNumber("psf-size"),
      auxiliary_file_ids: Object.fromEntries(fileIds.sort()),
    };
  }

  /** Throw an Error that names the first number field whose value is invalid. */
  validate() {
    const psfSize = getElement("psf-size");
    if (!psfSize.validity.valid) {
      throw new Error(`${getLabel("psf-size")}: enter ${psfSize.min} to ${psfSize.max} pixels, or clear the field`);
    }
    if (!getElement("keep-count").validity.valid) {
      throw new Error(`${getLabel("keep-count")}: enter a whole number from 1 up, or clear the field`);
    }
  }

  /** Return a phrase, such as `Sharpness 1.5`, for the scale, the method and each setting that is not its default. */
  describeSettings() {
    const { scale, method } = this.values;
    return [`Scale ${scale}×`, `Method ${method}`, ...this.#describeChanges(SLIDER_IDS), ...this.#describePopover()];
  }

  /** Return a phrase for each of these controls that does not have its default value. */
  #describeChanges(ids) {
    const changedIds = ids.filter((id) => getElement(id).value !== BURST_DEFAULTS[id]);
    return changedIds.map((id) => `${getLabel(id)} ${getElement(id).value}`);
  }

  /** Return a phrase for each setting of the "More" popover that is in use. */
  #describePopover() {
    const psfIds = readNumber("psf-size") === null ? [] : ["psf-size", "psf-shape"];
    const describeFile = ([option, { name }]) => `${AUXILIARY_FILE_LABELS[option]} ${name}`;
    const files = Object.entries(this.#auxiliaryFiles).map(describeFile);
    return [...this.#describeChanges(["merge", "motion", "keep-count", ...psfIds]), ...files];
  }

  /** Give these controls their default values. */
  #resetControls(ids) {
    for (const id of ids) getElement(id).value = BURST_DEFAULTS[id];
  }

  /** Update all that depends on the controls' values: limits, explanations, and the count on the "More" button. */
  #updateLabels() {
    const { method, merge, psf_shape: psfShape } = this.values;
    const [min, max] = this.#config.psf_size_ranges[psfShape];
    Object.assign(getElement("psf-size"), { min, max });
    getElement("psf-hint").textContent = `The ${psfShape === "disk" ? "radius" : "sigma"}, from ${min} to ${max} pixels.`;
    getElement("merge-hint").textContent = this.#config.merge_modes[merge];
    getElement("method").title = this.#config.methods[method];
    for (const term of getElement("method-list").querySelectorAll("dt")) {
      term.ariaCurrent = String(term.textContent === method);
    }
    for (const id of SLIDER_IDS) getElement(`${id}-value`).textContent = readNumber(id).toFixed(1);
    getElement("reset-sliders").ariaDisabled = String(!this.#describeChanges(SLIDER_IDS).length);
    const changes = this.#describePopover();
    Object.assign(getElement("more-count"), { hidden: !changes.length, textContent: changes.length });
    getElement("more-open").title = changes.join("\n");
  }

  /** Return the label and the row of controls that upload or remove the file for `option`. */
  #createFileField(session, option) {
    // Captured here, so that an upload that completes after `setSession` cannot affect the new session.
    const files = this.#auxiliaryFiles;
    const label = AUXILIARY_FILE_LABELS[option];
    const input = createElement("input", { type: "file", id: `${option}-input`, hidden: true });
    const chooseButton = createElement("button", { id: `choose-${option}`, onclick: () => input.click() });
    const removeButton = createElement("button", { ariaLabel: `Remove: ${label}` }, "×");
    const updateButtons = () => {
      chooseButton.textContent = files[option]?.name ?? "Choose";
      removeButton.hidden = !files[option];
    };
    const setFile = (file) => {
      if (file) files[option] = file;
      else delete files[option];
      updateButtons();
      this.#onChange();
    };
    removeButton.onclick = () => {
      chooseButton.focus();
      setFile(null);
    };
    input.onchange = async () => {
      const [file] = input.files;
      input.value = "";
      if (!file) return;
      await session
        .uploadFile("auxiliary-files", file, new AbortController().signal)
        .then(({ id }) => setFile({ id, name: file.name }), showError);
    };
    updateButtons();
    return [
      createElement("label", { htmlFor: chooseButton.id }, label),
      createElement("div", { className: "row" }, chooseButton, removeButton, input),
    ];
  }
}
