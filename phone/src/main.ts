// The app's entry point.
import "./style.css";
import { initializeCamera } from "./camera";
import { initializeClip } from "./clip";
import { initializeFeedback } from "./feedback";
import { initializeGallery } from "./gallery";
import { initializeLibrary } from "./library";
import { initializeNavigation, SCREEN_CHANGE_EVENT } from "./navigation";
import { initializeToneDialog } from "./tone";
import { initializeViewer } from "./viewer";
import { loadWorkers } from "./workers";
import { initializeZoom } from "./zoom";

/** Installs the offline cache. One failed download discards the registration, so this is called repeatedly. */
const registerServiceWorker = () => navigator.serviceWorker?.register("service-worker.js").catch(() => {});

initializeFeedback();
initializeCamera();
initializeLibrary();
initializeClip();
initializeToneDialog();
initializeViewer();
initializeZoom();
void initializeGallery();
for (const eventName of [SCREEN_CHANGE_EVENT, "online"]) addEventListener(eventName, registerServiceWorker);
initializeNavigation(); // Dispatches the first screen change, so the listeners above must be registered.
void loadWorkers();
