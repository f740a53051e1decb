// Requests to the inspector's server.
import { queryString } from "./route.js";

const token = new URLSearchParams(location.search).get("token");

class ApiError extends Error {
  constructor(status, { cause, remedy }) {
    super(cause);
    Object.assign(this, { status, remedy });
  }
}

const UNREACHABLE = { cause: "The inspector does not answer.", remedy: "Check that it is still running." };

async function send(path, params, options) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}${queryString(params)}`, { headers, ...options }).catch(() => {
    throw new ApiError(0, UNREACHABLE);
  });
  if (!response.ok) throw new ApiError(response.status, await response.json());
  return response;
}

export const getText = async (path, params, signal) => (await send(path, params, { signal })).text();

export const post = async (path, body = {}) =>
  (await send(path, {}, { method: "POST", body: JSON.stringify(body) })).json();

/** Yields each line of a response, as JSON, when it arrives. */
export async function* stream(path, signal) {
  const reader = (await send(path, {}, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}
