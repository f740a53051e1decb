// Addresses. The part after # names the view, with its filters and selection.
import { useLayoutEffect, useState } from "./ui.js";

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  return { path, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useLayoutEffect(() => {
    const update = () => setRoute(currentRoute());
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}

/** Leaves out what is empty, and keeps the chosen agent. */
export function queryString(params) {
  const given = Object.entries({ agent: currentRoute().params.agent, ...params }).filter(
    ([, value]) => value,
  );
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (path, params = {}) => `#/${path}${queryString(params)}`;

/** The address of this view with some parameters changed. */
export function hrefWith(changes) {
  const { path, params } = currentRoute();
  return href(path, { ...params, ...changes });
}

export function go(address) {
  location.hash = address;
}

/** Changes the view's filters, starts again at its first page, and adds nothing to the browser's history. */
export const setFilters = (changes) => location.replace(hrefWith({ offset: null, ...changes }));

export const conversationPath = (workspace, id) => `conversations/${workspace}/${id}`;
export const runPath = (workspace, conversation, id) =>
  `${conversationPath(workspace, conversation)}/runs/${id}`;
export const jobPath = (workspace, id) => `jobs/${workspace}/${id}`;
