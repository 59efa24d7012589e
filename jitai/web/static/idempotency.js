// A page that returns from the back/forward cache still holds its used idempotency keys. Without
// new ones, submitting a form again would replay the earlier response and have no effect.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const field of document.getElementsByName("_idempotency_key")) {
    field.value = crypto.getRandomValues(new Uint32Array(4)).join("");
  }
});
