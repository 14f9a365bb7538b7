/** @file Opens a burst on the server from dropped files, a file picker, the command line or the demo. */

import { LatestTask, Session } from "./api.js";
import { getElement, hideAlert, renderProgress, showError } from "./dom.js";

/** @typedef {{files: File[], directoryName?: string}} FileSelection */

/** The welcome view: file selection, upload and opening. */
export class BurstLoader {
  #task = new LatestTask();
  #currentSignal = null;
  #config;
  #callbacks;

  /**
   * @param {object} config The result of `fetchConfig`.
   * @param {object} callbacks
   * @param {() => void} callbacks.onBeforeOpen Throws if the open burst must not be replaced.
   * @param {(session: Session, metadata: object, planResult: object, savedState?: object) => void} callbacks.onOpen
   */
  constructor(config, callbacks) {
    this.#config = config;
    this.#callbacks = callbacks;
    const [fileInput, directoryInput] = [getElement("file-input"), getElement("directory-input")];
    getElement("choose-files").onclick = () => fileInput.click();
    getElement("choose-directory").onclick = () => directoryInput.click();
    fileInput.onchange = directoryInput.onchange = ({ target }) => {
      const files = [...target.files];
      target.value = ""; // Selecting the same files again must also fire a change event.
      if (files.length) this.openBurst("upload", target === directoryInput ? selectTopLevelFiles(files) : { files });
    };
    getElement("open-demo").onclick = () => this.openBurst("demo");
    getElement("open-cancel").onclick = () => this.#task.cancel();
    getElement("open-another").onclick = () => {
      showView("welcome");
      focusView();
    };
    getElement("go-back").onclick = () => {
      showView("burst");
      focusView();
    };
    this.#addDropListeners();
  }

  /**
   * Create a session, upload the files, and open the burst. On failure, the previous burst stays open.
   * @param {"upload" | "command-line" | "demo"} sourceType
   * @param {FileSelection | Promise<FileSelection>} [selection]
   */
  openBurst(sourceType, selection = { files: [] }) {
    return this.#loadSession(async () => {
      const { directoryName, files } = await selection;
      const uploads = directoryName === undefined ? files : this.#filterMediaFiles(directoryName, files);
      this.#checkUploadSize(sumFileSizes(uploads));
      return { session: await Session.create(sourceType, directoryName), uploads };
    });
  }

  /** Open the session of `savedState` again, and pass that state to `onOpen`. Return false if the server has deleted it. */
  async restoreBurst(savedState) {
    showView("opening");
    const session = await Session.attach(savedState.sessionId).catch((error) => {
      showView("welcome");
      if (error.status !== 404) throw error;
    });
    if (session) await this.#loadSession(() => ({ session, uploads: [] }), savedState);
    return Boolean(session);
  }

  /**
   * Upload, open and plan a burst, showing the progress or the error.
   * @param {() => {session: Session, uploads: File[]}} prepareSession May be asynchronous.
   * @param {object} [savedState] If given, its plan is used.
   */
  async #loadSession(prepareSession, savedState) {
    const signal = (this.#currentSignal = this.#task.start());
    const onProgress = (stage, fraction) =>
      renderProgress(getElement("open-stage"), getElement("open-progress"), stage, fraction);
    let session, uploads;
    try {
      this.#callbacks.onBeforeOpen();
      hideAlert();
      getElement("export-dialog").close();
      showView("opening");
      onProgress("Opening", 0);
      ({ session, uploads } = await prepareSession());
      const totalBytes = sumFileSizes(uploads);
      let completedBytes = 0;
      for (const file of uploads) {
        await session.uploadFile("frames", file, signal, (sentBytes) =>
          onProgress("Copying", (completedBytes + sentBytes) / totalBytes),
        );
        completedBytes += file.size;
      }
      const metadata = await session.runJob("open", {}, signal, onProgress);
      const planResult = await session.runJob("plan", savedState?.selection.plan ?? {}, signal, (_, fraction) =>
        onProgress("Finding the sharpest frame", fraction),
      );
      showView("burst");
      this.#callbacks.onOpen(session, metadata, planResult, savedState);
    } catch (error) {
      // Leaving the page also fails its requests, and the next page must still find a restored session.
      if (!savedState) session?.discard();
      showError(error);
      if (signal !== this.#currentSignal) return;
      showView("open" in document.body.dataset ? "burst" : "welcome");
      focusView();
    }
  }

  /** Return the non-hidden files with an image or video suffix. Throw if there are none. */
  #filterMediaFiles(directoryName, files) {
    const isMediaFile = ({ name }) =>
      !name.startsWith(".") && this.#config.suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));
    const mediaFiles = files.filter(isMediaFile);
    if (mediaFiles.length) return mediaFiles;
    throw new Error(`${directoryName}: it holds no pictures or video; choose the folder that the frames are in`);
  }

  /** Throw if `totalBytes` exceeds the server's upload limit. */
  #checkUploadSize(totalBytes) {
    const maxBytes = this.#config.max_upload_bytes;
    if (totalBytes <= maxBytes) return;
    const formatGigabytes = (bytes) => `${Number((bytes / 1e9).toPrecision(3))} GB`;
    throw new Error(
      `${formatGigabytes(totalBytes)} is over the upload limit of ${formatGigabytes(maxBytes)}; ` +
        "name the files on the command line instead: burstsharp serve INPUT",
    );
  }

  /** Accept file drops anywhere in the window, with an overlay during the drag. */
  #addDropListeners() {
    const listenForFileDrag = (type, listener) =>
      addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        listener(event);
      });
    const overlay = getElement("drop-overlay");
    listenForFileDrag("dragover", () => (overlay.hidden = false));
    listenForFileDrag("dragleave", (event) => (overlay.hidden = event.relatedTarget === null));
    listenForFileDrag("drop", (event) => {
      overlay.hidden = true;
      this.openBurst("upload", readDroppedFiles(event.dataTransfer));
    });
  }
}

/**
 * Switch the page's top-level view.
 * @param {"welcome" | "opening" | "burst"} view
 */
function showView(view) {
  document.body.dataset.view = view;
  getElement("open-prompt").hidden = view === "opening";
  getElement("open-status").hidden = view !== "opening";
}

/** Focus the main control of the current view, for when the focused control has been hidden. */
export function focusView() {
  getElement(document.body.dataset.view === "burst" ? "frame-canvas" : "choose-files").focus({ preventScroll: true });
}

/** Return the total size of `files` in bytes. */
const sumFileSizes = (files) => files.reduce((sum, file) => sum + file.size, 0);

/** Return the FileSelection for a directory picker's files, ignoring subdirectories as the command line does. */
function selectTopLevelFiles(files) {
  const splitPath = (file) => file.webkitRelativePath.split("/");
  return { directoryName: splitPath(files[0])[0], files: files.filter((file) => splitPath(file).length === 2) };
}

/** Return the FileSelection for a drop: the dropped files, or the top-level files of one dropped directory. */
async function readDroppedFiles({ items, files }) {
  const directory = [...items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
  if (!directory) return { files: [...files] };
  if (files.length > 1) throw new Error("Drop one folder by itself, or only files");
  const reader = directory.createReader();
  const entries = [];
  // `readEntries` returns one batch per call, and an empty batch at the end.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) entries.push(...batch);
  const filePromises = entries.filter((entry) => entry.isFile).map((entry) => new Promise(entry.file.bind(entry)));
  return { directoryName: directory.name, files: await Promise.all(filePromises) };
}
