// Runs each line of its input, a JSON string of JavaScript, beside the real clients, and prints the outcome.
const ai = require("ai");
const { HttpAgent } = require("@ag-ui/client");

class Chat extends ai.AbstractChat {
  constructor(url, token, { id = "chat-1", messages = [], ...transport } = {}) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
      snapshot: structuredClone,
    };
    const headers = { Authorization: `Bearer ${token}` };
    super({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api: `${url}/vercel`, headers, ...transport }),
      sendAutomaticallyWhen: (it) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(it) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(it),
    });
  }

  moveTo(url) {
    this.transport.api = `${url}/vercel`;
  }
}

function agUi(url, token) {
  return new HttpAgent({ url: `${url}/ag-ui`, threadId: "chat-1", headers: { Authorization: `Bearer ${token}` } });
}

Object.assign(globalThis, { ai, Chat, agUi });
console.error = console.warn = () => {};
process.on("unhandledRejection", () => {}); // AG-UI's client leaves one when its connection breaks.
require("readline")
  .createInterface({ input: process.stdin })
  .on("line", async (line) => {
    try {
      console.log(JSON.stringify({ value: (await (0, eval)(JSON.parse(line))) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ error: String(error) }));
    }
  })
  .on("close", () => process.exit());
