// The pages for signing in and for setting up a passkey.

import { enrol, post, signIn } from "./passkeys.js";

const ROLES = { approver: "approve or reject what agents ask to do", viewer: "read what agents have done" };
const byId = (id) => document.getElementById(id);
const showTrouble = (error) => (byId("trouble").textContent = error.message);

function onClick(button, work) {
  button.addEventListener("click", async () => {
    button.disabled = true;
    byId("trouble").textContent = "";
    await work().catch(showTrouble);
    button.disabled = false;
  });
}

if (byId("sign-in")) {
  onClick(byId("sign-in"), () => signIn().then(() => location.reload()));
} else {
  const link = location.hash.slice(1);
  addEventListener("hashchange", () => location.reload());
  onClick(byId("enrol"), () => enrol(link).then(() => location.replace("/approvals")));
  post("/enrol", { link }).then(({ name, role, by }) => {
    byId("invited").textContent = `${by} has invited you, as ${name}, to ${ROLES[role]}. This link works once.`;
    byId("enrol").hidden = false;
  }, showTrouble);
}
