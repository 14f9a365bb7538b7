import { expect, type Page } from "@playwright/test";
import { captureBurst, tapButton, test } from "./browser";

/**
 * Installs in the page a simulated gyroscope that responds to the audio being played.
 *
 * It resonates at 19610 Hz with a half-width of 15 Hz, samples at 400 Hz, and emits events at about 60 Hz.
 * Its state is the global `gyroMock`.
 */
function installGyroscopeMock(): void {
  const [audioRateHz, sensorRateHz, resonanceHz, halfWidthHz] = [48_000, 400, 19_610, 15];
  const gyroMock = {
    audioSamples: new Float32Array(0) as Float32Array,
    audioStartSeconds: 0,
    playbackCount: 0,
    gain: 0,
    isEnabled: false,
  };
  Object.assign(window, { gyroMock });
  // As in Safari with the silent switch on, only a session of type "playback" is audible.
  const audioSession = { type: "auto" };
  Object.assign(navigator, { audioSession });
  const { start } = AudioBufferSourceNode.prototype;
  AudioBufferSourceNode.prototype.start = function (when = 0) {
    const context = this.context as AudioContext;
    gyroMock.audioStartSeconds =
      performance.now() / 1000 + when - context.currentTime + context.baseLatency + context.outputLatency;
    gyroMock.audioSamples = this.buffer?.getChannelData(0) ?? gyroMock.audioSamples;
    if (audioSession.type !== "playback") gyroMock.audioSamples = new Float32Array(0);
    gyroMock.playbackCount++;
    start.call(this, when);
  };
  setInterval(() => {
    const samples = gyroMock.audioSamples;
    const elapsedSeconds = performance.now() / 1000 - gyroMock.audioStartSeconds;
    const sampleIndex = (audioRateHz / sensorRateHz) * Math.floor(sensorRateHz * elapsedSeconds);
    // A sine satisfies x[n - 1] + x[n + 1] = 2 cos(omega) x[n]; solve for cos(omega) by least squares.
    let [numerator, denominator] = [0, 1e-12];
    for (let n = sampleIndex; n < sampleIndex + 8; n++) {
      numerator += samples[n] * (samples[n - 1] + samples[n + 1]);
      denominator += 2 * samples[n] ** 2;
    }
    const frequencyHz = (Math.acos(numerator / denominator) / (2 * Math.PI)) * audioRateHz;
    const attenuation = Math.hypot(1, (frequencyHz - resonanceHz) / halfWidthHz);
    const rate = (gyroMock.gain * samples[sampleIndex]) / attenuation || 0;
    const [alpha, beta, gamma] = [rate, 0.7 * rate, 0].map((axisRate) => axisRate + 0.1 * Math.random());
    if (gyroMock.isEnabled)
      dispatchEvent(new DeviceMotionEvent("devicemotion", { rotationRate: { alpha, beta, gamma } }));
  }, 17);
}

/** Applies `mockSettings` to the gyroscope, and runs a calibration with the page's clock fast-forwarded. */
async function runCalibration(page: Page, mockSettings: { isEnabled?: boolean; gain?: number }) {
  await page.evaluate(`Object.assign(gyroMock, ${JSON.stringify(mockSettings)})`);
  await page.locator("#calibrate").tap();
  while (await page.locator("#tone-progress").isVisible()) await page.clock.runFor(4000);
}

/** Measures the last played sound's frequency in hertz, from its zero crossings in 8 seconds. */
async function measurePlayedFrequency(page: Page): Promise<number> {
  const crossingCount = await page.evaluate<number>(
    "gyroMock.audioSamples.subarray(48000, 9 * 48000).filter((value, n, values) => value * values[n + 1] < 0).length",
  );
  return crossingCount / (2 * 8);
}

test("calibration persists, and the tone plays at the expected frequency only when enabled, in silent mode too", async ({
  page,
}) => {
  const status = page.locator("#tone-status");
  await page.clock.install();
  await page.addInitScript(installGyroscopeMock);
  await page.goto("./");
  await tapButton(page, "Tone off");
  await expect(page.getByText("Children and pets")).toBeVisible();
  await runCalibration(page, { isEnabled: false });
  await expect(status).toContainText("No gyroscope readings");
  await runCalibration(page, { isEnabled: true, gain: 0 });
  await expect(status).toContainText("no response");
  await expect(page.getByRole("radio", { name: "Day" })).toBeDisabled();
  await runCalibration(page, { gain: 10 });
  await expect(status).toHaveText(/rings at 196(0[5-9]|1[0-5]) Hz/);
  // The key and the fields are a released format.
  expect(await page.evaluate("JSON.parse(localStorage.getItem('burstsharp calibration'))")).toEqual({
    hertz: expect.any(Number),
    day: [expect.any(Number), expect.any(Number), 10],
    night: [expect.any(Number), expect.any(Number), 10],
  });

  await page.reload();
  await captureBurst(page);
  expect(await page.evaluate("gyroMock.playbackCount")).toBe(0);
  for (const [buttonLabel, modeLabel, expectedHz] of [
    ["Tone off", "Day", 19_602],
    ["Day tone", "Night", 19_600.2],
  ] as const) {
    await tapButton(page, "Back");
    await tapButton(page, buttonLabel);
    await page.getByRole("radio", { name: modeLabel }).check();
    await tapButton(page, "Done");
    await captureBurst(page);
    expect(Math.abs((await measurePlayedFrequency(page)) - expectedHz)).toBeLessThan(0.15);
    expect(await page.evaluate("navigator.audioSession.type")).toBe("auto");
  }
});
