import { useLayoutEffect, useState } from "preact/hooks";

/** A value outside the tree of components, which those that `use` it follow. */
export class Cell<T> {
  private readonly listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    this.listeners.forEach((listener) => listener(value));
  }

  use(): T {
    const [, follow] = useState(this.value);
    useLayoutEffect(() => {
      follow(this.value);
      this.listeners.add(follow);
      return () => this.listeners.delete(follow);
    }, [this]);
    return this.value;
  }
}
