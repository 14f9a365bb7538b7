// Image and pack encoding. It has its own worker, so that saving a burst never delays inference.
import { expose } from "comlink";
import { readPack, writePack } from "./packs";
import { encodeGalleryThumbnail, encodePng } from "./pixels";

const api = { writePack, readPack, encodeGalleryThumbnail, encodePng, ping: () => {} };
export type EncodingApi = typeof api;
expose(api);
