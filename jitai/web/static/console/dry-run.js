// Enables branching and sliders in a protocol dry run, without drafts or background submission.
import { applyBranching, form } from "../questions.js";

form.oninput = applyBranching;
applyBranching();
form.querySelector(".error-message")?.scrollIntoView({ block: "center" });
