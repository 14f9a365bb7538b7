// Gyroscope recording through `devicemotion` events.
import type { GyroSample } from "./burst";

const RADIANS_PER_DEGREE = Math.PI / 180;

/**
 * Requests access to the motion sensors where the browser requires it. If denied, recordings are empty.
 *
 * On iOS, this must be called directly from a user gesture.
 */
export async function requestGyroscopePermission(): Promise<void> {
  const eventClass = globalThis.DeviceMotionEvent as
    | { requestPermission?: () => Promise<string> }
    | undefined;
  await eventClass?.requestPermission?.().catch(() => {});
}

/** Returns an array to which gyroscope samples are appended until `signal` is aborted. */
export function recordGyroscope(signal: AbortSignal): GyroSample[] {
  const samples: GyroSample[] = [];
  const appendSample = ({ timeStamp, rotationRate }: DeviceMotionEvent) => {
    const { alpha: x, beta: y, gamma: z } = rotationRate ?? {};
    if (x != null && y != null && z != null)
      samples.push([
        timeStamp / 1000,
        x * RADIANS_PER_DEGREE,
        y * RADIANS_PER_DEGREE,
        z * RADIANS_PER_DEGREE,
      ]);
  };
  addEventListener("devicemotion", appendSample, { signal });
  return samples;
}
