// Preact with tagged templates. Whatever goes into a template is set as text or as a property, never as markup.
import { h } from "preact";
import htm from "../vendor/htm/htm.mjs";

export { createContext, render } from "preact";
export * from "../vendor/preact/hooks.mjs";
export const html = htm.bind(h);
