/** The part of Web Storage that is used. Its methods must be synchronous. */
export interface KeyStorage {
  getItem(name: string): string | null | undefined;
  setItem(name: string, value: string): void;
  removeItem(name: string): void;
}

export function memoryStorage(): KeyStorage {
  const items = new Map<string, string>();
  return {
    getItem: (name) => items.get(name),
    setItem: (name, value) => items.set(name, value),
    removeItem: (name) => items.delete(name),
  };
}

const memory = memoryStorage();

export function defaultStorage(): KeyStorage {
  try {
    return (globalThis as { sessionStorage?: KeyStorage | null }).sessionStorage ?? memory;
  } catch {
    // A browser that blocks a site's data throws when the property is read.
    return memory;
  }
}
