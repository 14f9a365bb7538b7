// The camera's video track: its size, and the locks on exposure, focus and white balance.

/** The largest frame that is requested, in pixels: 4K, of which a burst holds 12. Chosen. */
const [MAX_LONG_SIDE, IDEAL_SHORT_SIDE] = [3840, 2160];
/** Either side may be the long one, since a browser may swap them in portrait orientation. */
const TRACK_CONSTRAINTS = {
  facingMode: "environment",
  width: { ideal: MAX_LONG_SIDE, max: MAX_LONG_SIDE },
  height: { ideal: IDEAL_SHORT_SIDE, max: MAX_LONG_SIDE },
  resizeMode: "none",
};
/** MediaStream Image Capture gives `exposureTime` in units of 100 microseconds. */
const EXPOSURE_UNITS_PER_SECOND = 10_000;
/** For each mode constraint, the setting that is held at its current value in manual mode. */
const SETTING_BY_MODE = {
  exposureMode: "exposureTime",
  focusMode: "focusDistance",
  whiteBalanceMode: "colorTemperature",
};

/** Requests a stream of the rear camera. */
export const requestCameraStream = () => navigator.mediaDevices.getUserMedia({ video: TRACK_CONSTRAINTS });

/** Returns the exposure time of `track`, or undefined if the browser does not report it. */
export function getExposureSeconds(track: MediaStreamTrack): number | undefined {
  const { exposureTime } = track.getSettings() as { exposureTime?: number };
  return exposureTime && exposureTime / EXPOSURE_UNITS_PER_SECOND;
}

/**
 * Sets exposure, focus and white balance to `mode`. One that is unsupported or rejected is skipped.
 *
 * `applyConstraints` replaces all of a track's constraints (Media Capture and Streams), so each call repeats
 * the size and the modes that were accepted before it. The modes go in `advanced`, because Chromium rejects a
 * constraint set that has both kinds. Its `getConstraints` omits the size after such a call, so it is not used.
 */
export async function setCameraModes(track: MediaStreamTrack, mode: "manual" | "continuous"): Promise<void> {
  const capabilities = (track.getCapabilities?.() ?? {}) as Record<string, string[] | undefined>;
  const settings = track.getSettings() as Record<string, unknown>;
  const acceptedSets: MediaTrackConstraintSet[] = [];
  for (const [modeName, settingName] of Object.entries(SETTING_BY_MODE)) {
    if (!capabilities[modeName]?.includes(mode)) continue;
    const value = settings[settingName];
    const modeSet = { [modeName]: mode, ...(mode === "manual" && value ? { [settingName]: value } : {}) };
    await track.applyConstraints({ ...TRACK_CONSTRAINTS, advanced: [...acceptedSets, modeSet] }).then(
      () => acceptedSets.push(modeSet),
      () => {},
    );
  }
}
