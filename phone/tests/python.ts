// Calls from the tests into Python. The `python` on the path must have burstsharp installed.
import { execFileSync } from "node:child_process";
import { join } from "node:path";

export const TEST_DATA_DIRECTORY = join(import.meta.dirname, "../test-results/data");
/** The video that Chromium's fake camera plays in a loop. */
export const CAMERA_VIDEO_PATH = join(TEST_DATA_DIRECTORY, "camera.y4m");

/** Runs Python with `args`, and returns its standard output. */
export const runPython = (...args: string[]) => execFileSync("python", args, { encoding: "utf8" });

/** Runs a command of support.py, and returns its parsed JSON result. */
export const runSupportCommand = (
  command: "generate" | "tile-camera" | "score" | "measure-disk" | "resolve-rows",
  ...args: string[]
) => JSON.parse(runPython(join(import.meta.dirname, "support.py"), command, TEST_DATA_DIRECTORY, ...args));

/** Playwright's global setup. */
export default function generateTestData(): void {
  runSupportCommand("generate");
}
