// What every view needs to know: the agents, the workspaces, and what this inspector may do.
import { createContext, useContext } from "./ui.js";

export const Session = createContext(null);
export const useSession = () => useContext(Session);

export function useWorkspaceName() {
  const { workspaces } = useSession();
  return (id) => workspaces.find((it) => it.id === id)?.name ?? id;
}
