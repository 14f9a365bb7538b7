/** @file The verdict, the measured resolution and the warnings of a result, for the result pane and for Export. */

import { createElement, renderSentences } from "./dom.js";

const VERDICT_LABELS = { detail: "More detail", denoised: "Cleaner only", "single-frame": "One frame only" };

/** Return whether more than one frame contributed to the result with this assessment. */
export const isMerged = ({ verdict }) => verdict !== "single-frame";

/**
 * Fill `container` with a job's `assessment`.
 * @param {string} [idPrefix] Starts the ID of each element, since the page has two containers.
 */
export function renderAssessment(container, assessment, idPrefix = "") {
  const { verdict, advice, limit, resolution_gain: gain } = assessment;
  const createPart = (tagName, name, ...children) =>
    createElement(tagName, { id: idPrefix + name, className: name }, ...children);
  const warnings = createPart("ul", "warnings");
  renderSentences(warnings, assessment.warnings);
  const gainText = createElement("strong", {}, `${gain.toFixed(1)}×`);
  const resolution = createPart("p", "resolution", gainText, ` one frame's resolution, ${limit}.`);
  resolution.hidden = !isMerged(assessment); // Nothing was measured.
  container.dataset.verdict = verdict;
  container.replaceChildren(
    createPart("p", "verdict", createPart("strong", "verdict-name", VERDICT_LABELS[verdict]), " ", advice),
    resolution,
    warnings,
  );
}
