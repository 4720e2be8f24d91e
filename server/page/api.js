// The server's routes, as the page uses them. Paths are relative, so that it works behind a proxy.

const dialog = document.getElementById("sign-in");
let signingIn = null;

function askForToken() {
  signingIn ??= new Promise((resolve, reject) => {
    const field = dialog.querySelector("input");
    field.value = "";
    dialog.onclose = () => {
      signingIn = null;
      if (!field.value) return reject(new Error("This server needs its token. Reload to enter it."));
      // A header cannot hold anything else.
      sessionStorage.token = field.value.replace(/[^ -~]/g, "");
      resolve();
    };
    dialog.showModal();
  });
  return signingIn;
}

/** Resolves to a successful response, and throws a problem's detail. */
export async function call(path, options = {}) {
  const headers = { ...options.headers };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const response = await fetch(path.replace(/^\//, ""), { ...options, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) return askForToken().then(() => call(path, options));
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status}.`);
}

export const json = async (path, options) => (await call(path, options)).json();

export function post(path, parts, headers = {}) {
  const body = new FormData();
  for (const [name, value] of parts) body.append(name, value);
  return call(path, { method: "POST", body, headers });
}

/** Runs a job to its end, and shows each state to `watch`. */
export async function runJob(path, parts, watch) {
  let job = await (await post(path, parts, { Prefer: "respond-async" })).json();
  while (!job.finished) {
    watch(job);
    // A server with too many waiting callers refuses one more, so the page does its own waiting.
    await new Promise((resolve) => setTimeout(resolve, 200));
    job = await json(job.url);
  }
  if (job.error) throw new Error(job.error.detail);
  return job;
}

/** By way of a blob, since a plain link would not carry the token. A GGUF avoids that if it can. */
export async function download(path, name) {
  const save = (href) => Object.assign(document.createElement("a"), { href, download: name }).click();
  if (name.endsWith(".gguf") && !sessionStorage.token) {
    await call(path, { method: "HEAD" }); // A link would fail without a word.
    return save(path.replace(/^\//, ""));
  }
  const href = URL.createObjectURL(await (await call(path)).blob());
  save(href);
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
