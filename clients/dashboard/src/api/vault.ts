/** Encrypts with a key made from an API key, so that what stays in the browser is of use only to its holder. */

// Not `crypto.subtle`, which is missing from pages that are not served over TLS, and could finish after a tab has closed.
import { xchacha20poly1305 } from "@noble/ciphers/chacha.js";
import { bytesToHex, managedNonce } from "@noble/ciphers/utils.js";
import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";

const encoder = new TextEncoder();

export class Vault {
  constructor(private readonly secret: string) {}

  /** Stands for a name without giving it away. It differs from one API key to another. */
  alias(name: string): string {
    return bytesToHex(this.derive(`name ${name}`).subarray(0, 16));
  }

  encrypt(text: string): string {
    return btoa(Array.from(this.cipher().encrypt(encoder.encode(text)), (byte) => String.fromCharCode(byte)).join(""));
  }

  /** Undefined for what another API key encrypted, or what was damaged. */
  decrypt(encrypted: string): string | undefined {
    try {
      const bytes = Uint8Array.from(atob(encrypted), (character) => character.charCodeAt(0));
      return new TextDecoder().decode(this.cipher().decrypt(bytes));
    } catch {
      return undefined;
    }
  }

  private cipher() {
    return managedNonce(xchacha20poly1305)(this.derive("content"));
  }

  private derive(purpose: string): Uint8Array {
    return hmac(sha256, encoder.encode(this.secret), encoder.encode(`ripieno drafts ${purpose}`));
  }
}
