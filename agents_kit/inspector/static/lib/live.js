// Data that keeps itself up to date, and actions that change it.
import { getText, stream } from "./api.js";
import { useEffect, useState } from "./ui.js";

const REST_FACTOR = 3; // A slow answer is asked for less often.
const AFTER_A_FAULT = 2000;
const changes = new EventTarget();

/** Makes everything on the page ask again now. */
export const refresh = () => changes.dispatchEvent(new Event("refresh"));
document.addEventListener("visibilitychange", refresh);

function rest(milliseconds, signal) {
  return new Promise((resolve) => {
    const timer = Number.isFinite(milliseconds) && setTimeout(wake, milliseconds);
    function wake() {
      clearTimeout(timer);
      changes.removeEventListener("refresh", wake);
      signal.removeEventListener("abort", wake);
      resolve();
    }
    changes.addEventListener("refresh", wake);
    signal.addEventListener("abort", wake);
  });
}

/** Calls `ask` again after the milliseconds that it returns, or at a refresh, while the page can be seen. */
async function poll(ask, signal) {
  let isStale = false;
  changes.addEventListener("refresh", () => (isStale = true), { signal });
  while (!signal.aborted) {
    const began = performance.now();
    isStale = false;
    const interval = await ask();
    const pause = document.hidden ? Infinity : Math.max(interval, REST_FACTOR * (performance.now() - began));
    if (!isStale && !signal.aborted) await rest(pause, signal);
  }
}

/** Gives `{data, error}`. While other parameters load, or the server is away, the last data stays. */
export function useLive(path, params = {}, { every = 1000 } = {}) {
  const [state, setState] = useState({});
  useEffect(() => {
    const stopper = new AbortController();
    let lastText;
    async function ask() {
      try {
        const text = await getText(path, params, stopper.signal);
        if (text !== lastText) setState({ path, data: JSON.parse(text) });
        lastText = text;
        return every;
      } catch (error) {
        if (stopper.signal.aborted) return 0;
        lastText = null;
        const isRefusal = error.status === 400 || error.status === 404;
        setState((old) => ({ path, error, data: old.path === path && !isRefusal ? old.data : null }));
        return isRefusal ? every : Math.min(every, AFTER_A_FAULT);
      }
    }
    poll(ask, stopper.signal);
    return () => stopper.abort();
  }, [path, JSON.stringify(params), every]);
  return state.path === path ? state : {};
}

/** Gives `{run, busy, error}` for an async function that changes something. */
export function useAction(action) {
  const [state, setState] = useState({});
  async function run(...values) {
    setState({ busy: true });
    try {
      await action(...values);
      setState({});
    } catch (error) {
      setState({ error });
    }
    refresh();
  }
  return { run, ...state };
}

/** The text so far of the reply that a run is writing. Without a path, nothing is followed. */
export function useUnfinishedReply(path) {
  const [text, setText] = useState("");
  useEffect(() => {
    const stopper = new AbortController();
    async function follow() {
      for await (const event of stream(`${path}/text`, stopper.signal)) {
        if (event.type === "text") setText((old) => old + event.text);
        else if (event.type !== "message_end") setText("");
        if (event.type !== "text") refresh();
      }
    }
    setText("");
    if (path) follow().then(refresh, () => setText("")); // Polling still brings the whole reply.
    return () => stopper.abort();
  }, [path]);
  return text;
}
