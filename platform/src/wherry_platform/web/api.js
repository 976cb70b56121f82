// The REST API, and who is signed in to it.

const ROOT = "/api/v1";
const UNREACHABLE = "The server cannot be reached.";

/** `user` is set while someone is signed in; "expired" is sent when the server no longer knows them. */
export const session = Object.assign(new EventTarget(), { user: null });

export const owns = (item) => item.owner === session.user.name;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** `path` with those of the parameters that have a value. */
export function withQuery(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value || value === 0));
  return query.size ? `${path}?${query}` : path;
}

export const apiUrl = (path, parameters) => withQuery(ROOT + path, parameters);

function answer(status, text) {
  if (status >= 200 && status < 300) return text ? JSON.parse(text) : null;
  if (status === 401 && session.user) session.dispatchEvent(new Event("expired"));
  let message = `The server answered with status ${status}.`;
  try {
    message = JSON.parse(text).error.message;
  } catch {
    // a proxy's own error page
  }
  throw new ApiError(status, message);
}

// XMLHttpRequest, because fetch tells nothing of an upload's progress.
async function send(method, url, body, { onProgress, signal } = {}) {
  const request = new XMLHttpRequest();
  await new Promise((resolve, reject) => {
    request.open(method, url);
    request.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    if (session.user) request.setRequestHeader("X-CSRF-Token", session.user.csrf_token);
    request.upload.onprogress = onProgress;
    request.onload = resolve;
    request.onerror = () => reject(new ApiError(0, UNREACHABLE));
    request.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => request.abort());
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
  return answer(request.status, request.responseText);
}

export const api = {
  get: (path, parameters) => send("GET", apiUrl(path, parameters)),
  post: (path, body) => send("POST", apiUrl(path), body),
  put: (path) => send("PUT", apiUrl(path)),
  patch: (path, body) => send("PATCH", apiUrl(path), body),
  delete: (path) => send("DELETE", apiUrl(path)),
  upload: (file, options) => send("POST", apiUrl("/datasets", { filename: file.name }), file, options),

  /** Every item of a list, for a choice among them. */
  async all(path, parameters) {
    const items = [];
    for (;;) {
      const page = await api.get(path, { ...parameters, limit: 200, offset: items.length });
      items.push(...page.items);
      if (!page.items.length || items.length >= page.total) return items;
    }
  },
};
