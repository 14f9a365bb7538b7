import { expect } from "@playwright/test";
import { captureBurst, tapButton } from "./browser";
import { startCamera, test } from "./running-app";

test("restarts a camera stream that ends, and offers a retry if it ends again", async ({ page }) => {
  const shutter = page.getByRole("button", { name: "Take a burst" });
  const readTrackState = () => page.evaluate("viewfinder.srcObject?.getTracks()[0].readyState");
  // `stop` alone dispatches no event, unlike the system's ending of a track.
  const stopTrack = ({ hasEvent }: { hasEvent: boolean }) =>
    page.locator("#viewfinder").evaluate((viewfinder: HTMLVideoElement, shouldDispatch) => {
      const [track] = (viewfinder.srcObject as MediaStream).getTracks();
      track.stop();
      if (shouldDispatch) track.dispatchEvent(new Event("ended"));
    }, hasEvent);
  await startCamera(page);
  await stopTrack({ hasEvent: true });
  await expect.poll(readTrackState).toBe("live");
  await expect(shutter).toBeEnabled();

  await stopTrack({ hasEvent: true });
  await expect(page.locator("#camera-error")).toContainText("The camera stopped");
  await expect(shutter).toBeDisabled();
  await tapButton(page, "Try again");
  await expect(shutter).toBeEnabled();

  await stopTrack({ hasEvent: false });
  await shutter.tap();
  await expect(page.locator("#notice")).toContainText("The camera sent no frames");

  // The first read finds no frame, as it may when a stream has just started.
  await page.evaluate(() => {
    const NativeVideoFrame = VideoFrame;
    window.VideoFrame = new Proxy(VideoFrame, {
      construct() {
        window.VideoFrame = NativeVideoFrame;
        throw new DOMException("Invalid source state", "InvalidStateError");
      },
    });
  });
  await captureBurst(page);
  await expect(page.locator("#burst-summary")).toHaveText("20 frames, 256×192");
});

test("a camera of 12 megapixels gives a burst of 8 frames, and only supported modes are set", async ({
  page,
}) => {
  await startCamera(page);
  const appliedModes = await page.locator("#viewfinder").evaluateHandle((viewfinder: HTMLVideoElement) => {
    // To keep the test fast, the viewfinder reports that size only until the first frame is requested.
    for (const [name, value] of Object.entries({ videoWidth: 4032, videoHeight: 3024 }))
      Object.defineProperty(viewfinder, name, { value, configurable: true });
    viewfinder.requestVideoFrameCallback = (callback) => {
      for (const name of ["videoWidth", "videoHeight", "requestVideoFrameCallback"])
        Reflect.deleteProperty(viewfinder, name);
      return viewfinder.requestVideoFrameCallback(callback);
    };
    const modes: unknown[] = [];
    Object.assign((viewfinder.srcObject as MediaStream).getTracks()[0], {
      getCapabilities: () => ({ focusMode: ["continuous"] }),
      applyConstraints: async ({ advanced }: MediaTrackConstraints) => modes.push(advanced),
    });
    return modes;
  });
  await captureBurst(page);
  await expect(page.locator("#burst-summary")).toHaveText("8 frames, 256×192");
  expect(await appliedModes.jsonValue()).toEqual([[{ focusMode: "continuous" }]]);
});
