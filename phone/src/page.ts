// Utilities shared by all screens: DOM access, timing and downloads.

/** How long a download's object URL stays valid. Chosen. */
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

/** Returns the element with this `id`, which index.html must define. */
export const getElement = <ElementType extends HTMLElement = HTMLElement>(id: string) =>
  document.getElementById(id) as ElementType;

/** Returns `performance.now()` in seconds, the clock of camera frames and gyroscope samples. */
export const getTimeSeconds = () => performance.now() / 1000;

/** Resolves after `seconds`. */
export const sleepSeconds = (seconds: number) =>
  new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** Saves `file` to the device as a browser download. */
export function downloadFile(file: File): void {
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: file.name,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_URL_LIFETIME_MS);
}
