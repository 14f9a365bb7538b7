// Conversion between the browser's image types, encoded files and raw RGBA pixels.
import type { Frame, Size } from "./burst";

/** Side length of a gallery thumbnail, in pixels. Chosen. */
const GALLERY_THUMBNAIL_SIDE = 320;

/** Creates an opaque offscreen canvas, optimized for readback, and returns its 2D context. */
function createCanvasContext([width, height]: Size): OffscreenCanvasRenderingContext2D {
  const context = new OffscreenCanvas(width, height).getContext("2d", {
    alpha: false,
    willReadFrequently: true,
  });
  if (!context)
    throw new Error(`This browser cannot hold a picture of ${width}×${height}. Use smaller ones.`);
  return context;
}

let readbackContext: OffscreenCanvasRenderingContext2D | undefined;

/** Reads the RGBA pixels of `source` by drawing it on a canvas, which is reused while the size is unchanged. */
function readViaCanvas(source: CanvasImageSource, [width, height]: Size): ImageData {
  if (readbackContext?.canvas.width !== width || readbackContext.canvas.height !== height)
    readbackContext = createCanvasContext([width, height]);
  readbackContext.clearRect(0, 0, width, height);
  readbackContext.drawImage(source, 0, 0);
  return readbackContext.getImageData(0, 0, width, height);
}

/** Reads the displayed size of an image file without decoding its pixels. Rejects if it is not an image. */
export async function readImageSize(file: Blob): Promise<Size> {
  const image = new Image();
  await new Promise((onload, onerror) =>
    Object.assign(image, { onload, onerror, src: URL.createObjectURL(file) }),
  ).finally(() => URL.revokeObjectURL(image.src));
  return [image.naturalWidth, image.naturalHeight];
}

/** Decodes an image file to RGBA pixels. Rejects if the browser cannot decode it. */
export async function decodeImage(file: Blob): Promise<ImageData> {
  const bitmap = await createImageBitmap(file);
  const image = readViaCanvas(bitmap, [bitmap.width, bitmap.height]);
  bitmap.close();
  return image;
}

/**
 * Reads the RGBA pixels of the frame that `video` is displaying.
 *
 * `VideoFrame.copyTo` takes half the time and memory of a canvas, but does not apply rotation or mirroring.
 */
export async function readVideoFrame(video: HTMLVideoElement): Promise<ImageData> {
  const size: Size = [video.videoWidth, video.videoHeight];
  if (!globalThis.VideoFrame || !("rotation" in VideoFrame.prototype)) return readViaCanvas(video, size);
  const frame = new VideoFrame(video) as VideoFrame & { rotation: number; flip: boolean };
  try {
    const image = new ImageData(...size);
    const copyOptions = { format: "RGBA" } as const;
    const canCopyDirectly =
      !frame.rotation &&
      !frame.flip &&
      frame.format &&
      frame.allocationSize(copyOptions) === image.data.length;
    if (!canCopyDirectly) return readViaCanvas(video, size);
    await frame.copyTo(image.data, copyOptions);
    return image;
  } finally {
    frame.close();
  }
}

/** Loads all of a frame's pixels into memory. */
export async function toImageData({ pixels, size }: Frame): Promise<ImageData> {
  return new ImageData(new Uint8ClampedArray(await pixels.arrayBuffer()), ...size);
}

/** Encodes `image` as a PNG file. */
export async function encodePng(image: ImageData): Promise<Blob> {
  const context = createCanvasContext([image.width, image.height]);
  context.putImageData(image, 0, 0);
  const png = await context.canvas.convertToBlob();
  context.canvas.width = 0; // Releases the canvas's memory without waiting for garbage collection.
  return png;
}

/** Encodes the largest centered square of `frame` as a 320x320 JPEG file. */
export async function encodeGalleryThumbnail(frame: Frame): Promise<Blob> {
  const [width, height] = frame.size;
  const cropSide = Math.min(width, height);
  const [left, top] = [(width - cropSide) / 2, (height - cropSide) / 2];
  const outputSize: Size = [GALLERY_THUMBNAIL_SIDE, GALLERY_THUMBNAIL_SIDE];
  const context = createCanvasContext(outputSize);
  const bitmap = await createImageBitmap(await toImageData(frame));
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, left, top, cropSide, cropSide, 0, 0, ...outputSize);
  bitmap.close();
  return context.canvas.convertToBlob({ type: "image/jpeg" });
}
