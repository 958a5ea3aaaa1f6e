import type { Interceptor, Transport } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";

export interface ConnectOptions {
  /** One node, as `host:port` or a URL. */
  address: string;
  /** An API key, or a conversation's token. Left out for a server without keys. */
  key?: string | undefined;
}

export function createTransport({ address, key }: ConnectOptions): Transport {
  const authorize: Interceptor = (next) => (request) => {
    if (key) {
      request.header.set("authorization", `Bearer ${key}`);
    }
    return next(request);
  };
  return createGrpcWebTransport({
    baseUrl: address.includes("://") ? address : `http://${address}`,
    interceptors: [authorize],
  });
}
