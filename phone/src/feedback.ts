// User feedback on every screen: the notice banner and the progress dialog.
import { describeError } from "./errors";
import { getElement } from "./page";

const notice = getElement("notice");
const noticeTexts = new Set<string>();

/** Makes the notice dismissible, and shows unhandled rejections in it. */
export function initializeFeedback(): void {
  notice.onclick = clearNotice;
  addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    showError(event.reason);
  });
}

/** Adds `text` to the banner, unless it is already there. It stays until a tap or a screen change. */
export function showNotice(text: string): void {
  notice.textContent = [...noticeTexts.add(text)].join(" ");
  notice.hidden = false;
}

/** Shows `error` as a notice, unless it is the result of a cancellation. */
export function showError(error: unknown): void {
  if ((error as Error | undefined)?.name !== "AbortError") showNotice(describeError(error));
}

/** Empties and hides the banner. */
export function clearNotice(): void {
  noticeTexts.clear();
  notice.hidden = true;
}

/**
 * Runs `task` while a modal spinner with `label` blocks all other input, and returns its result.
 *
 * @param isCancelable - If true, the Cancel button, Escape and a history traversal abort the task's signal.
 */
export async function withProgress<Result>(
  label: string,
  task: (signal: AbortSignal) => Promise<Result>,
  { isCancelable = false } = {},
): Promise<Result> {
  const dialog = getElement<HTMLDialogElement>("progress-dialog");
  const controller = new AbortController();
  const cancelTask = () => isCancelable && controller.abort();
  getElement("progress-label").textContent = label;
  Object.assign(getElement("cancel-progress"), { hidden: !isCancelable, onclick: cancelTask });
  dialog.oncancel = (event) => {
    event.preventDefault();
    cancelTask();
  };
  addEventListener("popstate", cancelTask);
  dialog.showModal();
  const { promise: cancellation, reject } = Promise.withResolvers<never>();
  controller.signal.onabort = () => reject(controller.signal.reason);
  try {
    return await Promise.race([task(controller.signal), cancellation]);
  } finally {
    removeEventListener("popstate", cancelTask);
    dialog.close();
  }
}
