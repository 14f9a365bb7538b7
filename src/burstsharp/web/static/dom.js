/** @file DOM helpers. Text is inserted only as text nodes, never parsed as HTML. */

/** Return the element with this ID. */
export const getElement = (id) => document.getElementById(id);

/** Create an element with the given DOM properties and children. */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Limit `value` to [min, max]. */
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Replace the options of `select` with one per value, labeled by `getLabel(value)`. */
export function setOptions(select, values, getLabel = (value) => value) {
  select.replaceChildren(...values.map((value) => new Option(getLabel(value), value)));
}

/** Return a decoded image element for `url`. */
export async function loadImage(url) {
  const image = createElement("img", { src: url });
  await image.decode();
  return image;
}

/** Show `text` in `label` and `fraction` in `progressBar`. A fraction of 0 makes the bar indeterminate. */
export function renderProgress(label, progressBar, text, fraction) {
  if (label.textContent !== text) label.textContent = text;
  if (fraction > 0) progressBar.value = fraction;
  else progressBar.removeAttribute("value");
}

/** Show a shell command with one span per word, so that lines do not break at the hyphens of a flag. */
export function renderCommand(container, command) {
  container.replaceChildren(...command.split(/(?<= )/).map((word) => createElement("span", {}, word)));
}

/** Append a period unless `text` already ends a sentence. */
export const ensurePeriod = (text) => (/[.?!]$/.test(text) ? text : `${text}.`);

/** Fill a list with one item per sentence. */
export function renderSentences(list, sentences) {
  list.replaceChildren(...sentences.map((sentence) => createElement("li", {}, ensurePeriod(sentence))));
}

/** Fill a description list from [term, description] pairs. */
export function renderDefinitions(list, entries) {
  list.replaceChildren(...entries.flatMap(([term, text]) => [createElement("dt", {}, term), createElement("dd", {}, text)]));
}

/** Show `text` in the page's alert, whose `kind` is "error" or "notice". */
function showAlert(kind, text) {
  getElement("alert").hidden = false;
  getElement("alert").dataset.kind = kind;
  getElement("alert-text").textContent = ensurePeriod(text);
}

/** Show an error's message in the page's alert. Aborts are ignored. */
export function showError(error) {
  if (error.name !== "AbortError") showAlert("error", error.message);
}

/** Tell the user, in the page's alert, of a change that they did not ask for. */
export function showNotice(text) {
  showAlert("notice", text);
}

/** Hide the page's alert. */
export function hideAlert() {
  getElement("alert").hidden = true;
}
