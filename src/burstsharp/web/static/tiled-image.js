/** @file Draws a frame at any zoom: a downsampled overview, under higher-resolution tiles of the visible part. */

/** Largest preview side length that the server returns, in pixels. routes.py has the same limit. */
export const MAX_PREVIEW_SIDE_LENGTH = 2048;
const TILE_SIDE_LENGTH = 512; // Downsampled pixels; chosen.
const MAX_CACHED_TILE_COUNT = 160; // Chosen.
const MAX_PENDING_TILE_COUNT = 3; // Browsers open six connections per host, and a solve must not wait for one.
const MAX_OVERSAMPLING = 1.5; // Tile pixels per device pixel, above which the next coarser level is used; chosen.
const NEAREST_NEIGHBOR_ZOOM = 3; // CSS pixels per frame pixel, from which smoothing is disabled; chosen.

/** Return the smallest power of two, at least 1, that divides `length` down to `maxLength` or less. */
export const computeShrinkFactor = (length, maxLength) => 2 ** Math.max(0, Math.ceil(Math.log2(length / maxLength)));

/** Fetches, caches and draws the overview and the tiles of one frame at a time. */
export class TiledImage {
  /** The error of the last overview request, or null. */
  error = null;
  #session;
  #frameSize;
  #onChange;
  #overviewShrinkFactor;
  #requestedFrameIndex = null;
  /** The displayed frame as {frameIndex, image}. `image` is undefined if its request failed. */
  #overview = null;
  #isFetchingOverview = false;
  /** Tile images by key, least recently used first. A failed request is cached as null. */
  #tileCache = new Map();
  #pendingTileKeys = new Set();

  /**
   * @param {Session} session
   * @param {[number, number]} frameSize [width, height] in pixels.
   * @param {() => void} onChange Called when a request has completed, so that the owner can redraw.
   */
  constructor(session, frameSize, onChange) {
    this.#session = session;
    this.#frameSize = frameSize;
    this.#onChange = onChange;
    this.#overviewShrinkFactor = computeShrinkFactor(Math.max(...frameSize), MAX_PREVIEW_SIDE_LENGTH);
  }

  /**
   * Fetch a frame's overview. The previous frame stays visible meanwhile.
   * Only one request runs at a time, so fast scrubbing skips the intermediate frames.
   */
  async loadFrame(frameIndex) {
    this.#requestedFrameIndex = frameIndex;
    if (this.#isFetchingOverview) return;
    this.#isFetchingOverview = true;
    while (this.#overview?.frameIndex !== this.#requestedFrameIndex) {
      const fetchedIndex = this.#requestedFrameIndex;
      this.error = null;
      const image = await this.#session.fetchPreview(fetchedIndex, this.#overviewShrinkFactor).catch((error) => {
        this.error = error;
      });
      this.#overview?.image?.close();
      this.#overview = { frameIndex: fetchedIndex, image };
      this.#onChange();
    }
    this.#isFetchingOverview = false;
  }

  /** Draw the overview and the cached visible tiles, and request the missing tiles that the zoom needs. */
  drawFrame(context, viewport) {
    if (!this.#overview?.image) return;
    const coarsestFactor = this.#overviewShrinkFactor;
    context.imageSmoothingEnabled = coarsestFactor > 1 || viewport.zoom < NEAREST_NEIGHBOR_ZOOM;
    context.drawImage(this.#overview.image, ...viewport.mapBoxToCanvas([0, 0, ...this.#frameSize]));
    const framePixelsPerDevicePixel = 1 / (viewport.zoom * devicePixelRatio);
    const finestFactor = Math.min(coarsestFactor, computeShrinkFactor(framePixelsPerDevicePixel, MAX_OVERSAMPLING));
    context.imageSmoothingEnabled = viewport.zoom < NEAREST_NEIGHBOR_ZOOM;
    // Draw from coarse to fine, so that cached coarser tiles show until the finest ones arrive.
    for (let shrinkFactor = coarsestFactor / 2; shrinkFactor >= finestFactor; shrinkFactor /= 2) {
      for (const box of this.#iterateVisibleBoxes(viewport, shrinkFactor)) {
        const key = `${this.#overview.frameIndex} ${shrinkFactor} ${box}`;
        if (this.#tileCache.has(key)) {
          const image = this.#tileCache.get(key);
          this.#cacheTile(key, image);
          if (image) drawPixelAligned(context, image, viewport.mapBoxToCanvas(box));
        } else if (shrinkFactor === finestFactor) {
          this.#requestTile(key, shrinkFactor, box);
        }
      }
    }
  }

  /** Yield the box, in frame pixels, of each tile at this shrink factor that intersects the viewport. */
  *#iterateVisibleBoxes(viewport, shrinkFactor) {
    const stride = TILE_SIDE_LENGTH * shrinkFactor;
    const [frameWidth, frameHeight] = this.#frameSize;
    const [left, top] = viewport.mapPointToImage([0, 0]).map((value) => Math.max(0, Math.floor(value / stride)) * stride);
    const [right, bottom] = viewport.mapPointToImage(viewport.canvasSize);
    for (let y = top; y < Math.min(bottom, frameHeight); y += stride) {
      for (let x = left; x < Math.min(right, frameWidth); x += stride) {
        yield [x, y, Math.min(stride, frameWidth - x), Math.min(stride, frameHeight - y)];
      }
    }
  }

  /** Fetch a tile into the cache, unless it is pending, too many are pending, or another frame is loading. */
  async #requestTile(key, shrinkFactor, box) {
    const { frameIndex } = this.#overview;
    const pendingKeys = this.#pendingTileKeys;
    if (frameIndex !== this.#requestedFrameIndex) return;
    if (pendingKeys.has(key) || pendingKeys.size >= MAX_PENDING_TILE_COUNT) return;
    pendingKeys.add(key);
    // If the request fails, the overview still covers this box.
    const image = await this.#session.fetchPreview(frameIndex, shrinkFactor, box).catch(() => null);
    pendingKeys.delete(key);
    this.#cacheTile(key, image);
    this.#onChange();
  }

  /** Store a tile as the most recently used, and evict the least recently used one if the cache is full. */
  #cacheTile(key, image) {
    this.#tileCache.delete(key);
    this.#tileCache.set(key, image);
    if (this.#tileCache.size > MAX_CACHED_TILE_COUNT) {
      const [oldestKey, oldestImage] = this.#tileCache.entries().next().value;
      oldestImage?.close();
      this.#tileCache.delete(oldestKey);
    }
  }
}

/** Draw `image` with its edges rounded to device pixels, so that adjacent tiles have no seam. */
function drawPixelAligned(context, image, [x, y, width, height]) {
  const roundToDevicePixel = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  const [left, top, right, bottom] = [x, y, x + width, y + height].map(roundToDevicePixel);
  context.drawImage(image, left, top, right - left, bottom - top);
}
