// The service worker, for offline use. vite.config.ts prepends `const BUILD = { version, files }`.

// Installed versions are found by this prefix, so it must not change.
const CACHE_PREFIX = `burstsharp ${self.registration.scope} `;
const CACHE_NAME = CACHE_PREFIX + BUILD.version;

self.addEventListener("install", (event) => {
  const requests = BUILD.files.map((file) => new Request(file, { cache: "no-cache" }));
  event.waitUntil(caches.open(CACHE_NAME).then((cache) => cache.addAll(requests)));
});

// A new version activates only after the previous version's pages have closed, so its cache is unused.
self.addEventListener("activate", (event) => {
  const deleteIfStale = (name) => name.startsWith(CACHE_PREFIX) && name !== CACHE_NAME && caches.delete(name);
  event.waitUntil(
    caches.keys().then((names) => Promise.all([...names.map(deleteIfStale), self.clients.claim()])),
  );
});

self.addEventListener("fetch", (event) => {
  const url = event.request.url.replace(/\/index\.html\b/, "/");
  const cacheLookup = caches.match(url, { cacheName: CACHE_NAME, ignoreSearch: true, ignoreVary: true });
  event.respondWith(cacheLookup.then((response) => response ?? fetch(event.request)));
});
