// Formatting of dates, times, counts and file names for display.

const MS_PER_MINUTE = 60_000;
const CENTISECONDS_PER_MINUTE = 6000;

/** Formats `capturedAt`, in Unix milliseconds, as a date and time in the user's locale. */
export function formatCaptureDate(capturedAt: number): string {
  return new Date(capturedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** Formats `capturedAt`, in Unix milliseconds, as a file name in local time: "shot-20270106-154501". */
export function formatFileStem(capturedAt: number): string {
  const offsetMs = MS_PER_MINUTE * new Date(capturedAt).getTimezoneOffset();
  const localTime = new Date(capturedAt - offsetMs).toISOString();
  return `shot-${localTime.slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}`;
}

/** Formats a position in a video: "0.20 s", or from one minute on "1:05.20". */
export function formatMediaTime(seconds: number): string {
  const centiseconds = Math.round(100 * seconds);
  const minutes = Math.floor(centiseconds / CENTISECONDS_PER_MINUTE);
  const secondsText = ((centiseconds % CENTISECONDS_PER_MINUTE) / 100).toFixed(2);
  return minutes ? `${minutes}:${secondsText.padStart(5, "0")}` : `${secondsText} s`;
}

/** Formats the names of up to two files: "a.jpg", "a.jpg and b.jpg", "a.jpg and 8 other files". */
export function formatFileNames([first, ...others]: File[]): string {
  if (!others.length) return first.name;
  return `${first.name} and ${others.length === 1 ? others[0].name : `${others.length} other files`}`;
}

/** Formats `count` with the singular or plural of `noun`: "1 frame", "4 frames". */
export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
