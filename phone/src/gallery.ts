// The gallery screen: a grid of the saved bursts.
import { formatCaptureDate, formatCount } from "./format";
import { VERDICT_LABELS } from "./messages";
import { navigateTo } from "./navigation";
import { getElement } from "./page";
import { recoverPendingBursts } from "./saving";
import { GALLERY_CHANGE_EVENT, listSavedBursts, loadVerdicts } from "./storage";
import { openSavedBurst } from "./viewer";

/** Registers the gallery's event handlers, renders it, and adds the bursts whose save was interrupted. */
export async function initializeGallery(): Promise<void> {
  getElement("open-gallery").onclick = () => navigateTo("gallery");
  addEventListener(GALLERY_CHANGE_EVENT, renderGallery);
  await Promise.all([renderGallery(), recoverPendingBursts()]);
}

/** Rebuilds the thumbnail grid and the total size from the database. */
async function renderGallery(): Promise<void> {
  const verdicts = await loadVerdicts();
  const bursts = await listSavedBursts();
  const grid = getElement("thumbnails");
  for (const image of grid.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  const buttons = bursts.map((burst) => {
    const button = Object.assign(document.createElement("button"), {
      onclick: () => openSavedBurst(burst.capturedAt),
    });
    const attributes = {
      loading: "lazy",
      alt: formatCaptureDate(burst.capturedAt),
      src: URL.createObjectURL(burst.thumbnail),
    };
    button.append(Object.assign(new Image(), attributes));
    const verdict = verdicts.get(burst.capturedAt);
    if (verdict) {
      const labelAttributes = { className: "image-label", textContent: VERDICT_LABELS[verdict] };
      button.append(Object.assign(document.createElement("span"), labelAttributes));
    }
    return button;
  });
  grid.replaceChildren(...buttons);
  const megabytes = bursts.reduce((sum, { pack }) => sum + pack.size, 0) / 1e6;
  getElement("gallery-size").textContent = bursts.length
    ? `${formatCount(bursts.length, "shot")}, ${megabytes.toFixed(1)} MB`
    : "";
  getElement("gallery-empty").hidden = bursts.length > 0;
}
