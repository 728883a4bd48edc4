// Every wait is for a signal. The deadline only turns a hang into a failure that names it.
import { once } from 'node:events';

export const PATIENCE = 8000;

/** Options for a suite, so that its after hooks run even if a call of an SDK's hangs. */
export const SUITE = { timeout: 60_000 };

export function within(what, promise) {
  let timer;
  const deadline = new Promise((_, fail) => {
    timer = setTimeout(() => fail(new Error(`gave up waiting for ${what}`)), PATIENCE).unref();
  });
  return Promise.race([promise, deadline]).finally(() => clearTimeout(timer));
}

/** Returns the value of an emitter's next event. Call it before whatever causes the event. */
export async function next(emitter, name) {
  const [value] = await within(`the event "${name}"`, once(emitter, name));
  return value;
}

export async function collect(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}
