// Screens as history entries, so that Back, Forward and a reload work.
import { clearNotice, showError } from "./feedback";

type ScreenName = "camera" | "viewer" | "gallery" | "clip";

/** The state of a history entry. */
interface Route {
  screen: ScreenName;
  /** Identifies what the screen displays: a burst, or a video file. */
  contentId?: number;
}

/** Prepares a screen to display the content with this identifier. Rejects if it is no longer available. */
type ContentLoader = (contentId: number) => Promise<void>;

/** Dispatched on `window` after a screen is displayed. */
export const SCREEN_CHANGE_EVENT = "screenchange";

const loaderByScreen = new Map<ScreenName, ContentLoader>();
let currentScreen: ScreenName | undefined;
/** Increases with every navigation, so that a slow loader can detect that it was superseded. */
let navigationCount = 0;

/** Returns the name of the visible screen, or undefined before the first is displayed. */
export const getCurrentScreen = () => currentScreen;

/** Sets the function that runs when Back, Forward or a reload reaches an entry of `screen`. */
export function registerContentLoader(screen: ScreenName, loader: ContentLoader): void {
  loaderByScreen.set(screen, loader);
}

/** Displays a screen, whose content is already loaded, as a new history entry. */
export function navigateTo(screen: ScreenName, contentId?: number): void {
  navigationCount++;
  const route: Route = { screen, contentId };
  if (screen === currentScreen) history.replaceState(route, "");
  else history.pushState(route, "");
  displayScreen(screen);
}

/** Sets up history traversal, then displays the current entry. */
export function initializeNavigation(): void {
  addEventListener("popstate", displayCurrentEntry);
  for (const button of document.querySelectorAll<HTMLElement>(".back")) button.onclick = () => history.back();
  void displayCurrentEntry();
}

/** Loads and displays the current entry. If that fails, returns to the previous entry and shows the cause. */
async function displayCurrentEntry(): Promise<void> {
  const navigationIndex = ++navigationCount;
  const { screen = "camera", contentId }: Partial<Route> = history.state ?? {};
  try {
    if (contentId !== undefined) await loaderByScreen.get(screen)?.(contentId);
    if (navigationIndex === navigationCount) displayScreen(screen);
  } catch (error) {
    if (navigationIndex !== navigationCount) return;
    addEventListener(SCREEN_CHANGE_EVENT, () => showError(error), { once: true });
    history.back(); // The app's first entry is the camera's, which cannot fail.
  }
}

/** Makes a screen visible and dismisses the notice, without changing the history. */
function displayScreen(screen: ScreenName): void {
  document.body.dataset.screen = currentScreen = screen;
  clearNotice();
  dispatchEvent(new Event(SCREEN_CHANGE_EVENT));
}
