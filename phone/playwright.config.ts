import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig, devices } from "@playwright/test";
import { CAMERA_VIDEO_PATH } from "./tests/python";

const executablePath = ["chromium", "chromium-browser", "google-chrome"]
  .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, name)))
  .find(existsSync);
const port = Number(process.env.PORT ?? 4817);

export default defineConfig({
  testDir: "tests",
  globalSetup: "./tests/python.ts",
  workers: 2,
  reporter: "list",
  timeout: 240_000, // The first run of burstsharp compiles its kernels.
  expect: { timeout: 60_000 },
  webServer: { command: `vite preview --host 127.0.0.1 --port ${port} --strictPort --base /app/`, port },
  use: {
    ...devices["Pixel 7"],
    baseURL: `http://127.0.0.1:${port}/app/`,
    permissions: ["camera"],
    launchOptions: {
      executablePath,
      args: [
        "--use-fake-device-for-media-stream",
        `--use-file-for-fake-video-capture=${CAMERA_VIDEO_PATH}`,
        // A request to another host is still observed, but fails before it leaves the machine.
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
    },
  },
  projects: [
    // Without a GPU, animating the spinner takes CPU time from inference.
    { name: "tests", testMatch: "*.test.ts", use: { deviceScaleFactor: 1, reducedMotion: "reduce" } },
    { name: "benchmark", testMatch: "benchmark.ts" },
  ],
});
