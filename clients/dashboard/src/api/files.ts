/** Files, to and from the server. */

import type { CallOptions } from "./query.js";
import { api } from "./session.js";

const PIECE_BYTES = 1 << 20;

/** Gives the reference that stands for the file in JSON. */
export async function upload(source: File, options: CallOptions): Promise<Record<string, unknown>> {
  for (let offset = 0, uploadId = ""; ; offset += PIECE_BYTES) {
    const data = new Uint8Array(await source.slice(offset, offset + PIECE_BYTES).arrayBuffer());
    const whole = { name: source.name, mediaType: source.type, size: BigInt(source.size) };
    const piece = { uploadId, offset: BigInt(offset), data, last: offset + PIECE_BYTES >= source.size };
    const { file, uploadId: next } = await api.files.writeFile({ ...whole, ...piece }, options);
    if (file) {
      return { $file: file.id, name: file.name, size: Number(file.size), media_type: file.mediaType };
    }
    uploadId = next;
  }
}

/** Offers it to be saved. It has no type under which the browser would open it as a page of this origin. */
export function offer(name: string, pieces: BlobPart[]): void {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  anchor.download = name;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}

export async function download(fileId: string, options: CallOptions): Promise<void> {
  const pieces: Blob[] = [];
  for (let offset = 0n; ;) {
    const { file, data } = await api.files.readFile({ fileId, offset }, options);
    pieces.push(new Blob([data.slice()]));
    offset += BigInt(data.length);
    if (!file || offset >= file.size) {
      offer(file?.name ?? fileId, pieces);
      return;
    }
  }
}
