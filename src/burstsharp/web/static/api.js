/** @file HTTP client. URLs are relative, so each inherits the access token from the page's URL. */

/** @typedef {[number, number, number, number]} Box [x, y, width, height] in input pixels. */
/** @typedef {[number, number, number]} FrameRange [start, stop, step], with `stop` exclusive. */
/** @typedef {{reference: number, frames: FrameRange}} Plan The reference frame index and the frames to merge. */
/** @typedef {(stage: string, fraction: number) => void} ProgressCallback */

const SERVER_STOPPED_MESSAGE = "burstsharp has stopped. Start it again, and open the address that it prints";

/** Rethrow an abort unchanged, and any other network failure as a "server stopped" error. */
function rethrowNetworkError(error) {
  throw error.name === "AbortError" ? error : new Error(SERVER_STOPPED_MESSAGE);
}

/** Return an Error from a response body that is either `{"error": message}` or plain text. */
function parseErrorBody(body) {
  try {
    return new Error(JSON.parse(body).error ?? body);
  } catch {
    return new Error(body);
  }
}

/** Call `fetch`, and throw an Error with a user-facing message and the `status` unless the status is 2xx. */
async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(rethrowNetworkError);
  if (!response.ok) throw Object.assign(parseErrorBody(await response.text()), { status: response.status });
  return response;
}

/** POST `body` as JSON and return the response. */
function postJson(url, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(url, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** Yield each newline-terminated line of a response body as it arrives. */
async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const { value, done } = await reader.read().catch(rethrowNetworkError);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    yield* lines;
  }
}

/** Fetch the server's option choices, accepted file suffixes and upload limit. */
export async function fetchConfig() {
  return (await sendRequest("api/config")).json();
}

/** Client for one server-side session, which holds one burst. The server keeps it while a page is attached. */
export class Session {
  id;
  #url;
  #attachmentId;
  #handlePageHide = () => this.#detach(true);

  /** Use `create` or `attach`. */
  constructor(id, attachmentId) {
    this.id = id;
    this.#url = `api/sessions/${id}`;
    this.#attachmentId = attachmentId;
    addEventListener("pagehide", this.#handlePageHide);
  }

  /**
   * Create a session on the server, and attach this page to it.
   * @param {"upload" | "command-line" | "demo"} sourceType
   * @param {string} [directoryName] Name of the directory to be uploaded, if any.
   */
  static async create(sourceType, directoryName) {
    const response = await postJson("api/sessions", { source_type: sourceType, directory_name: directoryName });
    return Session.attach((await response.json()).id);
  }

  /** Attach this page to the session with this ID, and return its client. If it is gone, the error's `status` is 404. */
  static async attach(id) {
    const response = await postJson(`api/sessions/${id}/attachments`, {});
    return new Session(id, (await response.json()).id);
  }

  /**
   * Run a job on the server and return its result.
   * @param {"open" | "plan" | "preload" | "draft" | "resolve" | "render" | "export"} jobName
   * @param {object} body The JSON request body.
   * @param {AbortSignal} signal Aborting it closes the connection, which cancels the job.
   * @param {ProgressCallback} [onProgress]
   */
  async runJob(jobName, body, signal, onProgress = () => {}) {
    for await (const line of readLines(await postJson(`${this.#url}/${jobName}`, body, signal))) {
      signal.throwIfAborted();
      const { result, error, stage, fraction } = JSON.parse(line);
      if (error) throw new Error(error);
      if (result) return result;
      onProgress(stage, fraction);
    }
    throw new Error(SERVER_STOPPED_MESSAGE);
  }

  /**
   * Upload a file and return the parsed response. Uses XMLHttpRequest, because `fetch` reports no upload progress.
   * @param {"frames" | "auxiliary-files"} collection
   * @param {File} file
   * @param {AbortSignal} signal
   * @param {(sentBytes: number) => void} [onProgress]
   */
  uploadFile(collection, file, signal, onProgress = () => {}) {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open("PUT", `${this.#url}/${collection}?${new URLSearchParams({ name: file.name })}`);
      request.upload.onprogress = (event) => onProgress(event.loaded);
      request.onload = () =>
        request.status === 200 ? resolve(JSON.parse(request.response)) : reject(parseErrorBody(request.response));
      request.onerror = () =>
        reject(new Error(`${file.name}: it could not be sent; check that it can be read and that burstsharp still runs`));
      request.onabort = () => reject(signal.reason);
      signal.addEventListener("abort", () => request.abort());
      request.send(file);
    });
  }

  /** Return the URL of a frame, or of `box` within it, downsampled by the integer `shrinkFactor`. */
  getPreviewUrl(frameIndex, shrinkFactor, box = []) {
    const query = new URLSearchParams([["shrink", shrinkFactor], ...box.map((value) => ["box", value])]);
    return `${this.#url}/frames/${frameIndex}?${query}`;
  }

  /** Fetch and decode the image that `getPreviewUrl` addresses, as an ImageBitmap. */
  async fetchPreview(frameIndex, shrinkFactor, box, signal) {
    const response = await sendRequest(this.getPreviewUrl(frameIndex, shrinkFactor, box), { signal });
    return createImageBitmap(await response.blob());
  }

  /** Return the URL of a download that a job's result lists. */
  getDownloadUrl({ id }) {
    return `${this.#url}/downloads/${id}`;
  }

  /** Delete the session on the server now, unless a duplicate of this tab still shows it. */
  discard() {
    this.#detach(false);
  }

  /** End this page's attachment, ignoring failures. The request outlives the page. */
  #detach(mayReturn) {
    removeEventListener("pagehide", this.#handlePageHide);
    const url = `${this.#url}/attachments/${this.#attachmentId}?may_return=${mayReturn}`;
    fetch(url, { method: "DELETE", keepalive: true }).catch(() => {});
  }
}

/** Issues abort signals so that only the most recently started task stays active. */
export class LatestTask {
  #controller = new AbortController();

  /** Abort the current task. */
  cancel() {
    this.#controller.abort();
  }

  /** Abort the current task and return the signal for the next one. */
  start() {
    this.cancel();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }
}
