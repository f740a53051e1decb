// Line icons on a grid of 16.
import { html } from "../lib/ui.js";

const CIRCLE = "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0Z";
const BUBBLE =
  "M3.5 2.5h9a1.5 1.5 0 0 1 1.5 1.5v5.5a1.5 1.5 0 0 1-1.5 1.5H7l-3 2.5V11h-.5A1.5 1.5 0 0 1 2 9.5V4a1.5 1.5 0 0 1 1.5-1.5Z";
const SHIELD = "M8 1.8 13 3.6v4c0 3-2 5.4-5 6.6-3-1.2-5-3.6-5-6.6v-4Z";
const PATHS = {
  approval: `${SHIELD}M6 7.8l1.5 1.5L10.2 6.4`,
  close: "M4 4l8 8M12 4l-8 8",
  compaction: "M2.5 8h11M8 1.5V6M6 4l2 2 2-2M8 14.5V10M6 12l2-2 2 2",
  conversations: BUBBLE,
  delegate: "M3 2.5V8a2 2 0 0 0 2 2h8M10 7l3 3-3 3",
  evaluations: "M6 2h4M6.7 2v4.2L3 12.4A1 1 0 0 0 3.9 14h8.2a1 1 0 0 0 .9-1.6L9.3 6.2V2M4.6 10h6.8",
  fork: "M8 14V8.5L3.5 4M8 8.5 12.5 4M3 7V3.5h3.5M13 7V3.5H9.5",
  handoff: "M2.5 5h11M11 2.5 13.5 5 11 7.5M13.5 11h-11M5 8.5 2.5 11 5 13.5",
  jobs: "M2 2.5h5v4H2ZM9 9.5h5v4H9ZM4.5 6.5v3a2 2 0 0 0 2 2H9",
  keyboard: "M1.5 4h13v8h-13ZM5 9.5h6M4.5 6.6h.1M8 6.6h.1M11.4 6.6h.1",
  knowledge:
    "M8 4C6.5 2.8 4.5 2.6 2 3v9.5c2.5-.4 4.5-.2 6 1 1.5-1.2 3.5-1.4 6-1V3c-2.5-.4-4.5-.2-6 1Zm0 0v9.5",
  model: "M8 1.8 9.6 6.4 14.2 8 9.6 9.6 8 14.2 6.4 9.6 1.8 8 6.4 6.4Z",
  notice: `${CIRCLE}M8 7.5V11M8 5v.1`,
  plus: "M8 3v10M3 8h10",
  policy: SHIELD,
  prompt: "M10.5 5a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0ZM3 13.5c.5-2.5 2.5-3.5 5-3.5s4.5 1 5 3.5",
  question: `${CIRCLE}M6.3 6.4A1.75 1.75 0 1 1 8 8.3V9M8 11.2v.1`,
  recovery: "M1.5 8h3l2-5 3 10 2-5h3",
  retry: "M13.3 9.3A5.5 5.5 0 1 1 12.5 4.8M13 1.8v3.4H9.6",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0ZM10.4 10.4 14 14",
  sleep: `${CIRCLE}M8 4.5V8l2.3 1.5`,
  signal: "M3.5 14V2.5h9l-2 3 2 3h-9",
  spend: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  stop: `${CIRCLE}M6 6l4 4M10 6l-4 4`,
  theme: `${CIRCLE}M8 2v12M8 5.5l3-2.5M8 9l5-4M8 12.5l6-4.7`,
  timeline: "M2 4h5M5 8h8M9 12h4",
  tool: "M2 3h12v10H2ZM4.8 6.2l2 1.8-2 1.8M8.5 10h2.7",
  warning: "M8 2.2 14.4 13.3H1.6ZM8 6.5v3M8 11.3v.1",
  workspaces: "M2.5 2.5h4.3v4.3H2.5ZM9.2 2.5h4.3v4.3H9.2ZM2.5 9.2h4.3v4.3H2.5ZM9.2 9.2h4.3v4.3H9.2Z",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
