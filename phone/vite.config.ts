import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { defineConfig, type Plugin } from "vite";

/**
 * Creates the plugin that writes service-worker.js with the list and the hash of the built files.
 *
 * The hash changes the worker's bytes whenever a file changes, which makes browsers install the update.
 */
function createServiceWorkerPlugin(): Plugin {
  return {
    name: "service-worker",
    writeBundle({ dir: outputDirectory = "dist" }) {
      const paths = readdirSync(outputDirectory, { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => join(entry.parentPath, entry.name));
      const buildHash = paths.reduce((hash, path) => hash.update(readFileSync(path)), createHash("sha256"));
      const files = paths.map((path) =>
        relative(outputDirectory, path).replaceAll("\\", "/").replace("index.html", "./"),
      );
      const buildJson = JSON.stringify({ version: buildHash.digest("hex").slice(0, 12), files });
      writeFileSync(
        join(outputDirectory, "service-worker.js"),
        `const BUILD = ${buildJson};\n${readFileSync("src/service-worker.js")}`,
      );
    },
  };
}

export default defineConfig({
  base: "./",
  plugins: [createServiceWorkerPlugin()],
  worker: { format: "es" },
  build: { assetsInlineLimit: 0, reportCompressedSize: false },
});
