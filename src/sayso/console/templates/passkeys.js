// Talking to the device's passkeys, for the shared console. Every error thrown here is a sentence for the reader.

const PATIENCE_MS = 15000;

const base64 = (buffer) => btoa(String.fromCharCode(...new Uint8Array(buffer)));
const base64url = (buffer) => base64(buffer).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const bytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));
const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

export async function post(address, content = {}) {
  let response, answer;
  try {
    response = await fetch(address, { method: "POST", body: JSON.stringify(content), signal: AbortSignal.timeout(PATIENCE_MS) });
    answer = await response.json();
  } catch {
    throw new Error("The console is not answering.");
  }
  if (!response.ok) throw new Error(sentence(answer.error.message));
  return answer;
}

async function askDevice(method, publicKey) {
  if (!window.PublicKeyCredential) throw new Error("This browser has no passkeys. Open the page in your usual browser.");
  try {
    return await navigator.credentials[method]({ publicKey });
  } catch (error) {
    if (error.name === "InvalidStateError") throw new Error("This device has your passkey already.");
    if (error.name === "NotAllowedError") throw new Error("Your passkey was not used: the prompt was closed, or it timed out.");
    throw new Error(`Your passkey could not be used: ${error.message}`);
  }
}

function asJson(credential, members) {
  const response = Object.fromEntries(members.map((name) => [name, base64url(credential.response[name])]));
  return { id: credential.id, rawId: credential.id, type: credential.type, response };
}

export async function signIn() {
  const options = await post("/signin");
  const used = await askDevice("get", { ...options, challenge: bytes(options.challenge) });
  await post("/signin", { challenge: options.challenge, credential: asJson(used, ["clientDataJSON", "authenticatorData", "signature"]) });
}

export async function enrol(link) {
  const { options } = await post("/enrol", { link });
  const made = await askDevice("create", {
    ...options,
    challenge: bytes(options.challenge),
    user: { ...options.user, id: bytes(options.user.id) },
    excludeCredentials: options.excludeCredentials.map((known) => ({ ...known, id: bytes(known.id) })),
  });
  await post("/enrol", { link, challenge: options.challenge, credential: asJson(made, ["clientDataJSON", "attestationObject"]) });
}

// The passkey signs the statement's SHA-256. Returns the form field that carries the signature.
export async function signStatement({ statement, credential, site }) {
  const { response } = await askDevice("get", {
    challenge: await crypto.subtle.digest("SHA-256", new TextEncoder().encode(statement)),
    rpId: site,
    allowCredentials: [{ type: "public-key", id: bytes(credential) }],
    userVerification: "required",
  });
  const assertion = {
    authenticator_data: base64(response.authenticatorData),
    client_data: base64(response.clientDataJSON),
    signature: base64(response.signature),
  };
  return JSON.stringify({ statement, assertion });
}
