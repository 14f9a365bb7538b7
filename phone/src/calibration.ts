// Typed wrappers of the graphs that burstsharp/training/phone/calibration.py defines.
import { Tensor } from "onnxruntime-web/wasm";
import type { GyroSample } from "./burst";
import { CONSTANTS } from "./constants";
import { LoadError } from "./errors";
import { loadSession, runGraph, type TensorMap, toNumbers } from "./graphs";

/** A sine whose frequency changes linearly. In a tone, the two frequencies are equal. */
export type Chirp = [startHz: number, endHz: number, durationSeconds: number];

/** Synthesizes the mono audio samples of `chirp`, whose duration must be whole seconds. */
export async function synthesizeAudio(chirp: Chirp): Promise<Float32Array<ArrayBuffer>> {
  const [, , durationSeconds] = chirp;
  const samples = new Float32Array(durationSeconds * CONSTANTS.sampleRate);
  for (let secondIndex = 0; secondIndex < durationSeconds; secondIndex++) {
    const outputs = await loadAndRunGraph("sound", {
      sound: toFloat64Tensor(chirp),
      second: new Tensor(Int32Array.of(secondIndex)),
    });
    samples.set(outputs.samples.data as Float32Array, secondIndex * CONSTANTS.sampleRate);
  }
  return samples;
}

/**
 * Finds the gyroscope's resonance in a log of the wide sweep.
 *
 * @param log - Samples timed from the start of `sweep`.
 * @returns The resonance frequency and the slow sweep to play next, or undefined if there is no resonance.
 */
export async function findResonance(sweep: Chirp, log: GyroSample[]) {
  const { found, hertz, slow } = await analyzeSweepLog("resonance", sweep, log);
  if (!found.data[0]) return undefined;
  return { frequencyHz: toNumbers(hertz)[0], slowSweep: toNumbers(slow) as Chirp };
}

/**
 * Finds the day and night drive tones in a log of the slow sweep.
 *
 * @param log - Samples timed from the start of `slowSweep`.
 * @returns The tones, or undefined if the sweep crosses no detectable multiple of the sensor's sample rate.
 */
export async function findDriveTones(slowSweep: Chirp, log: GyroSample[]) {
  const { found, day, night } = await analyzeSweepLog("tones", slowSweep, log);
  if (!found.data[0]) return undefined;
  return { day: toNumbers(day) as Chirp, night: toNumbers(night) as Chirp };
}

/** Runs a graph whose inputs are a sweep and its gyroscope log. */
function analyzeSweepLog(
  graphName: "resonance" | "tones",
  sweep: Chirp,
  log: GyroSample[],
): Promise<TensorMap> {
  return loadAndRunGraph(graphName, {
    sound: toFloat64Tensor(sweep),
    log: toFloat64Tensor(log.flat()).reshape([log.length, 4]),
  });
}

/** Runs a graph that is not preloaded. Rejects with a {@link LoadError} if its download fails. */
async function loadAndRunGraph(graphName: string, tensors: TensorMap): Promise<TensorMap> {
  await loadSession(graphName).catch((error) => Promise.reject(new LoadError(error)));
  return runGraph(graphName, tensors);
}

const toFloat64Tensor = (values: number[]) => new Tensor(Float64Array.from(values));
