// Loading and running the package's ONNX files in single-threaded WebAssembly.
import { env, InferenceSession, type Tensor } from "onnxruntime-web/wasm";

/** Tensors by their ONNX input or output name. */
export type TensorMap = Record<string, Tensor>;

env.wasm.numThreads = 1;
const URL_BY_SOURCE_PATH = import.meta.glob<string>("../../src/burstsharp/models/phone/*.onnx", {
  query: "?url",
  import: "default",
  eager: true,
});
const SESSION_OPTIONS: InferenceSession.SessionOptions = {
  // Graph optimization would slow every start of the app, and does not speed up inference.
  graphOptimizationLevel: "disabled",
  // This still runs on one thread. The sequential mode plans the reuse of buffers, in a time that is quadratic
  // in the node count: over a minute for the "merge" graph.
  executionMode: "parallel",
};
const sessionCache = new Map<string, Promise<InferenceSession>>();

/** Returns the cached session of `graphName`.onnx, creating it if necessary. Failures are not cached. */
export function loadSession(graphName: string): Promise<InferenceSession> {
  const [graphUrl] = Object.entries(URL_BY_SOURCE_PATH).flatMap(([path, url]) =>
    path.endsWith(`/${graphName}.onnx`) ? url : [],
  );
  const session = sessionCache.get(graphName) ?? InferenceSession.create(graphUrl, SESSION_OPTIONS);
  sessionCache.set(graphName, session);
  session.catch(() => sessionCache.delete(graphName));
  return session;
}

/** Runs `graphName`.onnx and returns its outputs. Entries of `tensors` that are not its inputs are ignored. */
export async function runGraph(graphName: string, tensors: TensorMap): Promise<TensorMap> {
  const session = await loadSession(graphName);
  return session.run(Object.fromEntries(session.inputNames.map((name) => [name, tensors[name]])));
}

/** Copies the elements of `tensor` to a flat array. */
export const toNumbers = (tensor: Tensor): number[] => Array.from(tensor.data as ArrayLike<number>);
