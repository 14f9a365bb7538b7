/** @file The tab's state in `sessionStorage`, which a reload, Back and Forward keep. */

// The path holds the access token, so another server on the same port does not read this one's state.
const STORAGE_KEY = location.pathname;

/** Return the object that `saveState` last stored in this tab, or null. */
export function loadState() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // The browser blocks storage for this site.
  }
}

/** Store a JSON-serializable `state`, or null. Return whether the browser allowed it. */
export function saveState(state) {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state));
    return true;
  } catch {
    return false;
  }
}
