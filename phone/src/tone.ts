// The dialog that calibrates the drive tone and selects its mode.
import { playChirp, startAudioSession } from "./audio";
import type { GyroSample } from "./burst";
import type { Chirp } from "./calibration";
import { CONSTANTS } from "./constants";
import { describeError } from "./errors";
import { recordGyroscope, requestGyroscopePermission } from "./gyroscope";
import { getElement, getTimeSeconds, sleepSeconds } from "./page";
import { loadCalibration, saveCalibration } from "./storage";
import { loadInferenceWorker } from "./workers";

type ToneMode = "off" | "day" | "night";

/** The lowest gyroscope event rate that calibration accepts: half of the usual 60 Hz. */
const MIN_GYRO_RATE_HZ = 30;
/** Spreads 20 frames over the night tone's lens period of 5 s. */
const NIGHT_FRAME_INTERVAL_SECONDS = 0.25;
/** The wide sweep's part of the progress bar: about 60 s of 76 s. */
const WIDE_SWEEP_PROGRESS_FRACTION = 0.8;
/** How long to wait for the first gyroscope sample. Chosen. */
const GYRO_STARTUP_SECONDS = 1;
/** Time between updates of the progress bar. Chosen. */
const PROGRESS_INTERVAL_SECONDS = 0.25;

const MODE_LABELS: Record<ToneMode, string> = { off: "Tone off", day: "Day tone", night: "Night tone" };
const NO_GYROSCOPE_MESSAGE =
  "No gyroscope readings arrive. Allow motion sensors for this site, and try again.";
const NO_RESPONSE_REMEDY = "Check the media volume, or go without: your hand's tremor does the same job.";

const dialog = getElement<HTMLDialogElement>("tone-dialog");
const modeForm = getElement<HTMLFormElement>("tone-mode-form");
const progressBar = getElement<HTMLProgressElement>("tone-progress");
let calibration = loadCalibration();
/** Defined while a calibration is running. */
let calibrationController: AbortController | undefined;

const getSelectedMode = () => (new FormData(modeForm).get("mode") ?? "off") as ToneMode;

/** Returns the tone to play during a burst and the frame interval to use, or undefined if the tone is off. */
export function getSelectedTone(): { chirp: Chirp; frameIntervalSeconds: number } | undefined {
  const mode = getSelectedMode();
  if (!calibration || mode === "off") return undefined;
  return {
    chirp: calibration.tones[mode],
    frameIntervalSeconds: mode === "night" ? NIGHT_FRAME_INTERVAL_SECONDS : 0,
  };
}

/** Turns the tone off, and registers the dialog's event handlers. */
export function initializeToneDialog(): void {
  modeForm.reset();
  modeForm.onchange = () => renderDialog();
  getElement("open-tone").onclick = () => dialog.showModal();
  getElement("close-tone").onclick = () => dialog.close();
  getElement("calibrate").onclick = () =>
    calibrationController ? calibrationController.abort() : runCalibration();
  dialog.onclose = () => calibrationController?.abort();
  document.addEventListener("visibilitychange", () => calibrationController?.abort());
  renderDialog();
}

/** Updates the dialog and the camera screen's tone button. `errorMessage` replaces the status text. */
function renderDialog(errorMessage?: string): void {
  const isCalibrating = calibrationController !== undefined;
  const idleStatus = calibration
    ? `The gyroscope rings at ${Math.round(calibration.resonanceHz)} Hz.`
    : "First calibrate: lay the phone on a table, with the volume up. It takes 80 seconds.";
  const status = getElement("tone-status");
  status.textContent = isCalibrating
    ? "Playing the sweep. Leave the phone still."
    : (errorMessage ?? idleStatus);
  status.classList.toggle("warning", errorMessage !== undefined);
  const idleButtonLabel = calibration ? "Calibrate again" : "Play the sweep";
  getElement("calibrate").textContent = isCalibrating ? "Stop" : idleButtonLabel;
  progressBar.hidden = !isCalibrating;
  getElement<HTMLFieldSetElement>("tone-options").disabled = !calibration || isCalibrating;
  getElement("tone-mode-label").textContent = MODE_LABELS[getSelectedMode()];
  getElement("open-tone").classList.toggle("active", getSelectedMode() !== "off");
}

/** Plays the wide and the slow sweep, and stores the tones. If none are found, the previous ones remain. */
async function runCalibration(): Promise<void> {
  calibrationController = new AbortController();
  const { signal } = calibrationController;
  let errorMessage: string | undefined;
  startAudioSession(signal);
  progressBar.value = 0;
  renderDialog();
  await requestGyroscopePermission();
  const wakeLock = navigator.wakeLock?.request().catch(() => undefined);
  try {
    const inferenceWorker = await loadInferenceWorker();
    const gyroSamples = recordGyroscope(signal);
    await sleepSeconds(GYRO_STARTUP_SECONDS);
    if (!gyroSamples.length) throw new Error(NO_GYROSCOPE_MESSAGE);

    const wideSweep = CONSTANTS.sweep as Chirp;
    const wideLog = await recordSweep(wideSweep, gyroSamples, signal, [0, WIDE_SWEEP_PROGRESS_FRACTION]);
    const resonance = await inferenceWorker.findResonance(wideSweep, wideLog);
    if (!resonance) throw new Error(`This phone shows no response to the sweep. ${NO_RESPONSE_REMEDY}`);

    const { frequencyHz, slowSweep } = resonance;
    const slowLog = await recordSweep(slowSweep, gyroSamples, signal, [WIDE_SWEEP_PROGRESS_FRACTION, 1]);
    const tones = await inferenceWorker.findDriveTones(slowSweep, slowLog);
    if (!tones) throw new Error(`This phone shows no usable response to the sweep. ${NO_RESPONSE_REMEDY}`);
    calibration = { resonanceHz: frequencyHz, tones };
    saveCalibration(calibration);
  } catch (error) {
    if (!signal.aborted) errorMessage = describeError(error);
  }
  calibrationController.abort();
  calibrationController = undefined;
  renderDialog(errorMessage);
  await (await wakeLock)?.release();
}

/**
 * Plays `sweep` and returns the gyroscope samples recorded meanwhile, timed from its start.
 *
 * @param gyroSamples - The growing array of a running {@link recordGyroscope}.
 * @param progressRange - The progress bar's values at the start and at the end of the sweep.
 * @throws If `signal` is aborted, or the sample rate is below {@link MIN_GYRO_RATE_HZ}.
 */
async function recordSweep(
  sweep: Chirp,
  gyroSamples: GyroSample[],
  signal: AbortSignal,
  progressRange: [start: number, end: number],
): Promise<GyroSample[]> {
  const [, , durationSeconds] = sweep;
  const [startProgress, endProgress] = progressRange;
  const startSeconds = await playChirp(sweep, signal);
  while (getTimeSeconds() < startSeconds + durationSeconds) {
    const fraction = (getTimeSeconds() - startSeconds) / durationSeconds;
    progressBar.value = startProgress + (endProgress - startProgress) * fraction;
    await sleepSeconds(PROGRESS_INTERVAL_SECONDS);
    signal.throwIfAborted();
  }
  const log = gyroSamples
    .map(([timeSeconds, ...rates]): GyroSample => [timeSeconds - startSeconds, ...rates])
    .filter(([timeSeconds]) => timeSeconds >= 0 && timeSeconds <= durationSeconds);
  if (log.length >= MIN_GYRO_RATE_HZ * durationSeconds) return log;
  throw new Error(
    `The gyroscope gave under ${MIN_GYRO_RATE_HZ} readings a second. Turn off battery saving, and try again.`,
  );
}
