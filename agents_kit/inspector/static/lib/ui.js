// Preact with tagged templates. A value in a template is set as text or as a property, never as markup.
// Space that holds a line break is dropped next to a tag or a value, so such a sentence stays on one line.
import { h } from "preact";
import htm from "../vendor/htm/htm.mjs";

export { createContext, render } from "preact";
export * from "../vendor/preact/hooks.mjs";
export const html = htm.bind(h);
