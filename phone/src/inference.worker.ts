// The worker that runs every ONNX graph.
import { expose } from "comlink";
import { findDriveTones, findResonance, synthesizeAudio } from "./calibration";
import { analyzeBurst, createFrame, preloadGraphs, resolveRegion } from "./pipeline";

let queueTail: Promise<unknown> = Promise.resolve();

/** Wraps `task` so that it starts after all earlier calls have finished; onnxruntime is not reentrant. */
function serializeCalls<Args extends unknown[], Result>(task: (...args: Args) => Promise<Result>) {
  return (...args: Args): Promise<Result> => {
    const result = queueTail.then(() => task(...args));
    queueTail = result.catch(() => {});
    return result;
  };
}

const api = {
  preloadGraphs: serializeCalls(preloadGraphs),
  createFrame: serializeCalls(createFrame),
  analyzeBurst: serializeCalls(analyzeBurst),
  resolveRegion: serializeCalls(resolveRegion),
  synthesizeAudio: serializeCalls(synthesizeAudio),
  findResonance: serializeCalls(findResonance),
  findDriveTones: serializeCalls(findDriveTones),
};
export type InferenceApi = typeof api;
expose(api);
