// Playback of the drive tone and of the calibration sweeps.
import type { Chirp } from "./calibration";
import { CONSTANTS } from "./constants";
import { getTimeSeconds } from "./page";
import { loadInferenceWorker } from "./workers";

/** Playback is scheduled this far ahead, so that the request reaches the audio thread in time. Chosen. */
const SCHEDULING_DELAY_SECONDS = 0.1;
/** Time constant of the exponential fade-out, which prevents a click. Chosen. */
const FADE_TIME_CONSTANT_SECONDS = 0.02;
let audioContext: AudioContext | undefined;

/** Creates or resumes the shared audio context. Browsers allow the first call only from a user gesture. */
function resumeAudioContext(): AudioContext {
  audioContext ??= new AudioContext({ sampleRate: CONSTANTS.sampleRate });
  void audioContext.resume();
  return audioContext;
}

/**
 * Enables audio output until `signal` is aborted. It must be called directly from a user gesture.
 *
 * Safari treats Web Audio as "ambient", which the silent switch mutes. The session type "playback" is not
 * muted, but is exclusive: it pauses other apps' audio, so the default is restored afterwards.
 */
export function startAudioSession(signal: AbortSignal): void {
  const { audioSession } = navigator as { audioSession?: { type: string } };
  if (audioSession) {
    audioSession.type = "playback";
    signal.addEventListener("abort", () => (audioSession.type = "auto"));
  }
  resumeAudioContext();
}

/**
 * Starts playing `chirp`, until its end or until `signal` is aborted.
 *
 * @returns The time at which the sound leaves the speaker, on the clock of {@link getTimeSeconds}.
 */
export async function playChirp(chirp: Chirp, signal: AbortSignal): Promise<number> {
  const context = resumeAudioContext();
  const samples = await (await loadInferenceWorker()).synthesizeAudio(chirp);
  await context.resume();
  signal.throwIfAborted();
  const buffer = new AudioBuffer({ length: samples.length, sampleRate: CONSTANTS.sampleRate });
  buffer.copyToChannel(samples, 0);
  const sourceNode = new AudioBufferSourceNode(context, { buffer });
  const gainNode = new GainNode(context);
  sourceNode.connect(gainNode).connect(context.destination);
  sourceNode.start(context.currentTime + SCHEDULING_DELAY_SECONDS);
  signal.addEventListener("abort", () => {
    gainNode.gain.setTargetAtTime(0, context.currentTime, FADE_TIME_CONSTANT_SECONDS);
    sourceNode.stop(context.currentTime + 10 * FADE_TIME_CONSTANT_SECONDS);
  });
  return getTimeSeconds() + SCHEDULING_DELAY_SECONDS + context.baseLatency + (context.outputLatency ?? 0);
}
