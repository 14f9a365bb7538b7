// User-facing text for errors.

/** Thrown when a script, the WebAssembly module or an ONNX file cannot be loaded. */
export class LoadError extends Error {
  override name = "LoadError";

  constructor(cause: unknown) {
    super("Part of the app did not load. Check the connection, and try again.", { cause });
  }
}

/** Replacements for the browser's own messages, by the name of the `DOMException`. */
const MESSAGE_BY_ERROR_NAME: Record<string, string> = {
  QuotaExceededError: "Storage is full. Delete older shots, or free some space on the phone.",
  NotReadableError: "The frames could not be read from storage. Free some space, and try again.",
  SecurityError: "The browser blocks this site's storage. Allow it in the site's settings.",
};

/** Returns one or two sentences for any thrown value. */
export function describeError(error: unknown): string {
  const { name = "", message } = (error ?? {}) as Partial<Error>;
  return MESSAGE_BY_ERROR_NAME[name] ?? (message || "Something failed. Close other apps, and try again.");
}
