/** @file Entry point: creates the page's components and connects them. */

import { fetchConfig } from "./api.js";
import { BurstLoader, focusView } from "./burst-loader.js";
import { Controller } from "./controller.js";
import { getElement, hideAlert, renderSentences, showError, showNotice } from "./dom.js";
import { ExportDialog } from "./export-dialog.js";
import { loadState, saveState } from "./saved-state.js";

const COPIED_LABEL_DURATION_MS = 1500; // Chosen.

/** Show the burst's name, frame count and size in the header, and link the demo's frames. */
function renderBurstMetadata(session, metadata) {
  const { name, size, frame_count: frameCount, demo_download: demoDownload } = metadata;
  const frameNoun = { video: "video frame", raw: "RAW frame" }[metadata.media_type] ?? "frame";
  document.title = `${name} · burstsharp`;
  document.body.dataset.open = "";
  getElement("burst-name").textContent = getElement("burst-name").title = name;
  getElement("burst-metadata").textContent = `${frameCount} ${frameNoun}${frameCount === 1 ? "" : "s"} · ${size.join("×")}`;
  getElement("demo-note").hidden = !demoDownload;
  if (demoDownload) getElement("demo-download").href = session.getDownloadUrl(demoDownload);
}

/** Select the element that the button's `data-copy` attribute names, and copy its text to the clipboard. */
async function copyToClipboard(button) {
  const source = getElement(button.dataset.copy);
  getSelection().selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    return; // The Clipboard API needs a secure context. The text stays selected for manual copying.
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPIED_LABEL_DURATION_MS);
}

/** Show the warnings about the burst under the header, or hide that banner if there are none. */
function renderBurstWarnings(warnings) {
  const list = getElement("burst-warning-list");
  const previousText = list.textContent;
  renderSentences(list, warnings);
  // A dismissed banner returns only with other warnings.
  if (list.textContent !== previousText) getElement("burst-warnings").hidden = !warnings.length;
}

/** Create the components. Restore the tab's burst, or else open the command line's input if there is one. */
async function initializePage() {
  const config = await fetchConfig();
  const retentionText = `${config.retention_seconds / 60} minutes`;
  const storeState = () =>
    saveState({
      sessionId: controller.session.id,
      name: getElement("burst-name").textContent,
      selection: controller.state,
      export: exportDialog.state,
    });
  const controller = new Controller(config, {
    onChange() {
      exportDialog.updateOptions();
      storeState();
    },
    onWarnings(warnings) {
      renderBurstWarnings(warnings);
      exportDialog.setBurstWarnings(warnings);
    },
  });
  const exportDialog = new ExportDialog(controller);
  const loader = new BurstLoader(config, {
    onBeforeOpen() {
      if (exportDialog.isExporting) {
        throw new Error("An export is under way; wait for it or cancel it before opening another burst");
      }
    },
    onOpen(session, metadata, planResult, savedState) {
      renderBurstMetadata(session, metadata);
      renderBurstWarnings([]);
      exportDialog.setBurst(metadata, savedState?.export);
      controller.setSession(session, metadata, planResult, savedState?.selection);
      focusView();
    },
  });
  // Without storage nothing can be restored, so the browser asks before leaving.
  addEventListener("beforeunload", (event) => controller.session && !storeState() && event.preventDefault());
  addEventListener("pagehide", () => controller.session && storeState());
  // A page from the back/forward cache has detached from its session, and its jobs were canceled.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  getElement("retention-time").textContent = retentionText;

  const savedState = loadState();
  if (savedState && (await loader.restoreBurst(savedState))) return;
  saveState(null);
  document.body.dataset.view = "welcome";
  if (config.has_command_line_input) await loader.openBurst("command-line");
  if (savedState) {
    showNotice(
      `${savedState.name} and your work on it could not be restored. A burst is closed ${retentionText} after you ` +
        "leave its page, or sooner to make room for others",
    );
  }
}

/** Connect the controls that belong to no component. */
function addPageListeners() {
  const alert = getElement("alert");
  getElement("alert-close").onclick = () => {
    hideAlert();
    if (alert.parentElement === document.body) focusView();
    else alert.parentElement.focus();
  };
  getElement("burst-warnings-close").onclick = () => {
    getElement("burst-warnings").hidden = true;
    focusView();
  };
  // A popover covers every z-index, so the alert moves into an open one.
  for (const popover of document.querySelectorAll("[popover]")) {
    popover.onbeforetoggle = ({ newState }) => (newState === "open" ? popover : document.body).append(alert);
  }
  for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copyToClipboard(button);
  // A button that disables itself uses `aria-disabled`, since `disabled` would drop the focus.
  addEventListener("click", (event) => event.target.ariaDisabled === "true" && event.stopPropagation(), { capture: true });
}

addPageListeners();
initializePage().catch(showError);
