// The main thread's proxies of the two web workers.
import { type Remote, transfer, wrap } from "comlink";
import type { EncodingApi } from "./encoding.worker";
import { LoadError } from "./errors";
import type { InferenceApi } from "./inference.worker";

/**
 * Creates a function that returns the worker's proxy, and starts the worker if necessary.
 *
 * A worker whose script or `initialize` call fails is discarded, and the next call starts another.
 * Retrying in the same worker is impossible: onnxruntime caches a failure to load its WebAssembly module.
 */
function createWorkerLoader<Api>(createWorker: () => Worker, initialize: (proxy: Remote<Api>) => unknown) {
  let proxyPromise: Promise<Remote<Api>> | undefined;
  async function startWorker(): Promise<Remote<Api>> {
    const worker = createWorker();
    const proxy = wrap<Api>(worker);
    try {
      await Promise.race([initialize(proxy), new Promise((_, reject) => (worker.onerror = reject))]);
      return proxy;
    } catch (error) {
      worker.terminate();
      proxyPromise = undefined;
      throw new LoadError(error);
    }
  }
  return () => (proxyPromise ??= startWorker());
}

/** Returns the inference worker once its imaging graphs are ready to run. */
export const loadInferenceWorker = createWorkerLoader<InferenceApi>(
  () => new Worker(new URL("./inference.worker.ts", import.meta.url), { type: "module" }),
  (proxy) => proxy.preloadGraphs(),
);

/** Returns the encoding worker once it answers. */
export const loadEncodingWorker = createWorkerLoader<EncodingApi>(
  () => new Worker(new URL("./encoding.worker.ts", import.meta.url), { type: "module" }),
  (proxy) => proxy.ping(),
);

/** Resolves when everything that a new burst needs has loaded. */
export const loadWorkers = () => Promise.all([loadInferenceWorker(), loadEncodingWorker()]);

/** Converts an image to a frame. Its pixel buffer is transferred to the worker, and becomes unusable here. */
export async function importFrame({ data: { buffer }, width, height }: ImageData, timeSeconds?: number) {
  return (await loadInferenceWorker()).createFrame(transfer(buffer, [buffer]), [width, height], timeSeconds);
}
