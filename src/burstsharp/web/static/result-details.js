/** @file The parts of the result pane that describe a finished result: measurements, halves and command. */

import { renderAssessment } from "./assessment.js";
import { createElement, getElement, renderCommand, renderDefinitions } from "./dom.js";
import { formatBox } from "./region.js";

const MIN_STACKED_ASPECT_RATIO = 2; // Of a patch whose halves fit better one above the other; chosen.

/** Show everything but the main images of a "resolve" or "render" job's `result` for `region`. */
export function renderResultDetails(region, result) {
  renderAssessment(getElement("assessment"), result.assessment);
  renderHalves(result.halves);
  getElement("legend-colormap").src = result.legend.colormap;
  getElement("legend-max").textContent = `${result.legend.max_coverage} frames`;
  const regionEntry = [region.corners ? "Corners in" : "Box", formatBox(region.box)];
  renderDefinitions(getElement("summary"), [regionEntry, ...result.summary]);
  renderCommand(getElement("command"), result.command);
}

/** Fill the figure of the two halves, or disable its checkbox if `halves` is null. */
function renderHalves(halves) {
  const toggle = getElement("halves-toggle");
  toggle.disabled = !halves;
  toggle.checked &&= Boolean(halves);
  if (!halves) return;
  const [, , width, height] = halves.box;
  const images = ["first", "second"].map((name, halfIndex) =>
    createElement("img", { src: halves.images[halfIndex], alt: `The estimate from the ${name} half of the frames` }),
  );
  getElement("half-images").replaceChildren(...images);
  getElement("half-images").classList.toggle("stacked", width >= MIN_STACKED_ASPECT_RATIO * height);
  getElement("halves-box").textContent = formatBox(halves.box);
}
