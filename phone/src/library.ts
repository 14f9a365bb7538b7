// The file picker, which takes photos or a video from the phone's media library.
import { openClip } from "./clip";
import { clearNotice, showNotice } from "./feedback";
import { formatFileNames } from "./format";
import { getElement } from "./page";
import { importPhotos } from "./photos";
import { closeBurst } from "./viewer";

const fileInput = getElement<HTMLInputElement>("file-input");

/** Registers the file picker's event handlers. */
export function initializeLibrary(): void {
  getElement("open-library").onclick = () => fileInput.click();
  fileInput.onchange = async () => {
    const files = [...(fileInput.files ?? [])];
    fileInput.value = "";
    if (files.length) await importFiles(files);
  };
}

/** Opens the photos or one video among `files`, and reports the files that were ignored. */
async function importFiles(files: File[]): Promise<void> {
  clearNotice();
  closeBurst();
  const videoFiles = files.filter(({ type }) => type.startsWith("video/"));
  const photoFiles = files.filter((file) => !videoFiles.includes(file));
  // As in the desktop program, two or more photos take precedence over a video.
  const isVideo = videoFiles.length > 0 && photoFiles.length < 2;
  await (isVideo ? openClip(videoFiles[0]) : importPhotos(photoFiles));
  const ignoredFiles = isVideo ? files.filter((file) => file !== videoFiles[0]) : videoFiles;
  if (ignoredFiles.length)
    showNotice(`A shot is made from photos or from one video. Left out: ${formatFileNames(ignoredFiles)}.`);
}
