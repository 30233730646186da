// Calls the HTTP API. The page sends the login itself: one that the browser remembered would serve other sites too.

const LOGIN_KEY = "qcluster-login-1";
const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** The status is 0 if no answer came. */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export const hasLogin = () => sessionStorage.getItem(LOGIN_KEY) !== null;
export const forgetLogin = () => sessionStorage.removeItem(LOGIN_KEY);
export const keepLogin = (user, password) => sessionStorage.setItem(LOGIN_KEY, btoa(headerText(`${user}:${password}`)));

/** A header holds bytes, so this gives a character for each byte of the UTF-8. */
export function headerText(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** Keeps every digit of a 64-bit integer, for JSON.stringify to give back. */
export function parseJson(text) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (key, value, context) =>
    isRounded(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

/** `path` is a list of segments under /api. */
export async function call(method, path, { query = {}, body, headers, timeoutMs = TIMEOUT_MS } = {}) {
  const url = `api/${path.map(encodeSegment).join("/")}?${new URLSearchParams(query)}`;
  let reply, text;
  try {
    reply = await fetch(url, {
      method,
      body: JSON.stringify(body),
      credentials: "omit",
      signal: AbortSignal.timeout(timeoutMs),
      headers: {
        Authorization: `Basic ${sessionStorage.getItem(LOGIN_KEY)}`,
        "Content-Type": "application/json",
        "X-Requested-With": "qcluster-console",
        ...headers,
      },
    });
    text = await reply.text();
  } catch {
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    throw new ApiError(0, `the member does not answer${doubt}`);
  }
  const value = text && reply.headers.get("Content-Type") === "application/json" ? parseJson(text) : null;
  if (!reply.ok) throw new ApiError(reply.status, value?.reason ?? `${reply.status} ${reply.statusText}`);
  return value;
}

export const get = (path, query) => call("GET", path, { query });
export const put = (path, body) => call("PUT", path, { body });
export const post = (path, body) => call("POST", path, { body });
export const remove = (path, query) => call("DELETE", path, { query });

/** A `put` that will not replace what is there. */
export async function create(path, body) {
  const existing = await get(path).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (existing) throw new Error(`'${path.at(-1)}' exists already`);
  await put(path, body);
}

function encodeSegment(name) {
  // A browser resolves these even when they are encoded: purging the queue "." would delete the queue "contents".
  if (name === "." || name === "..")
    throw new Error(`a browser cannot ask for the name '${name}'; use the command line`);
  return encodeURIComponent(name);
}
